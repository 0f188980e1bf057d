package toolchain

import (
	"net"
	"path/filepath"
	"strings"
)

// ProxyVariables returns the variables that send programs through proxies. Each is set in upper and lower case,
// since programs differ in which they read.
func ProxyVariables(httpProxy, httpsProxy, noProxy string) map[string]string {
	variables := map[string]string{}
	if httpProxy == "" && httpsProxy == "" {
		return variables
	}
	for name, value := range map[string]string{"HTTP_PROXY": httpProxy, "HTTPS_PROXY": httpsProxy, "NO_PROXY": noProxy} {
		if value != "" {
			variables[name], variables[strings.ToLower(name)] = value, value
		}
	}
	variables["NODE_USE_ENV_PROXY"] = "1"
	return variables
}

// ownAddresses lists, for NO_PROXY, the names under which a sandbox's own servers announce themselves.
func ownAddresses(sandbox Sandbox) string {
	return "127.0.0.1,localhost,0.0.0.0," + sandbox.Hostname + ",::1,127.0.0.0/8"
}

// mavenSettings takes the place of the host's, which may hold passwords. Like Maven's own, it refuses repositories without TLS.
const mavenSettings = `<settings>
  <mirrors>
    <mirror>
      <id>maven-default-http-blocker</id>
      <mirrorOf>external:http:*</mirrorOf>
      <url>http://0.0.0.0/</url>
      <blocked>true</blocked>
    </mirror>
  </mirrors>
</settings>
`

// configureJava gives the proxy to the JVM and to Maven, which ignore the proxy variables.
func (s Settings) configureJava(sandbox Sandbox) {
	host, port, _ := net.SplitHostPort(sandbox.Proxy)
	properties := []string{
		"http.proxyHost=" + host, "http.proxyPort=" + port, "https.proxyHost=" + host, "https.proxyPort=" + port,
		"http.nonProxyHosts=localhost|*.localhost|127.*|[::1]|0.0.0.0|" + sandbox.Hostname,
		// From version 3.9 on, Maven uses the JVM's proxy only if it is told to.
		"aether.connector.http.useSystemProperties=true", "aether.transport.apache.useSystemProperties=true",
	}
	options := "-D" + strings.Join(properties, " -D")
	if sandbox.Image {
		s.Env["JAVA_TOOL_OPTIONS"] = options
		return
	}

	// Files are better than that variable, which every JVM announces on its standard error.
	s.add("net.properties", strings.Join(properties, "\n")+"\n")
	s.Overlays["/etc/java*/net.properties"] = "net.properties"
	s.overlayInJDKs(sandbox, "conf/net.properties", "net.properties")
	s.overlayInJDKs(sandbox, "jre/lib/net.properties", "net.properties")
	s.add("mavenrc", `MAVEN_OPTS="`+options+` $MAVEN_OPTS"`+"\n")
	s.add("settings.xml", mavenSettings)
	s.Links["/etc/mavenrc"], s.Links["/etc/maven/settings.xml"] = "mavenrc", "settings.xml"
}

// overlayInJDKs replaces a file in each JDK that the sandbox sees.
func (s Settings) overlayInJDKs(sandbox Sandbox, file, name string) {
	homes := []string{"/usr/lib/jvm/*", "/usr/java/*", "/usr/local/*jdk*"}
	for _, dir := range sandbox.Shared {
		homes = append(homes, dir, filepath.Join(dir, "lib/jvm"))
	}
	for _, home := range homes {
		s.Overlays[filepath.Join(home, file)] = name
	}
}
