package confine

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// systemSettings are the patterns of the host's settings that its programs need. It is a list of what is known to be
// harmless, because even a file that all users can read may hold a password: npmrc, pip.conf, gitconfig, wgetrc,
// environment and Maven's settings.xml often do.
var systemSettings = []string{
	// The system itself.
	"/etc/alternatives", "/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d", "/etc/shells", "/sys/devices/system/cpu",
	"/etc/os-release", "/etc/lsb-release", "/etc/debian_version", "/etc/redhat-release", "/etc/alpine-release",
	"/etc/localtime", "/etc/timezone", "/etc/locale.alias", "/etc/services", "/etc/protocols", "/etc/mime.types",
	"/etc/terminfo", "/etc/inputrc", "/etc/manpath.config",
	// TLS, without the directories of private keys.
	"/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf", "/etc/ca-certificates", "/etc/crypto-policies",
	"/etc/pki/ca-trust", "/etc/pki/java", "/etc/pki/tls/certs", "/etc/pki/tls/cert.pem",
	"/etc/pki/tls/openssl.cnf", "/etc/pki/tls/openssl.d",
	// Languages.
	"/etc/java*", "/etc/maven/m2.conf", "/etc/maven/logging", "/etc/m2.conf", "/etc/python3*", "/etc/clang", "/etc/mono/config",
	"/etc/php/*/cli/conf.d", "/etc/php/*/mods-available", "/etc/dotnet/install_location*",
	"/etc/R/Makeconf", "/etc/R/Renviron", "/etc/R/ldpaths", "/etc/R/repositories",
	// Fonts, documents and browsers.
	"/etc/fonts", "/etc/groff", "/etc/texmf", "/etc/ghostscript", "/etc/papersize", "/etc/ImageMagick-*", "/etc/xml", "/etc/sgml",
	"/etc/chromium.d/README", "/etc/chromium.d/dev-shm",
}

// identityFiles name the sandbox's user and host. An image gets them too, ahead of its own lines.
func identityFiles() map[string]string {
	return map[string]string{
		"/etc/passwd": fmt.Sprintf("%s:x:%d:%[2]d::%s:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n", User, insideID, Home),
		"/etc/group":  fmt.Sprintf("%s:x:%d:\nnogroup:x:65534:\n", User, insideID),
		"/etc/hosts":  "127.0.0.1 localhost " + Hostname + "\n::1 localhost\n",
	}
}

// buildSystem makes a root that shows the host's programs and their settings, read-only.
func buildSystem(plan layout) error {
	if err := mountNew("tmpfs", "/", "mode=0755"); err != nil {
		return err
	}
	var errs []error
	for _, pattern := range slices.Concat(systemDirs, systemSettings) {
		paths, _ := filepath.Glob(pattern) // Only a malformed pattern is an error.
		for _, path := range paths {
			errs = append(errs, show(path))
		}
	}
	for _, path := range plan.Hide {
		errs = append(errs, cover(path))
	}
	// /var/tmp is a mount and not a link to /tmp, which would misplace the mount of a shared directory below it.
	errs = append(errs, bind(TempDir, "/var/tmp", unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV))
	errs = append(errs, link("/proc/self/mounts", "/etc/mtab"))
	for path, name := range plan.Links {
		errs = append(errs, link(filepath.Join(Settings, name), path))
	}
	files := map[string]string{"/etc/hostname": Hostname + "\n", "/etc/nsswitch.conf": "hosts: files\n", "/etc/resolv.conf": ""}
	maps.Copy(files, identityFiles())
	for path, content := range files {
		errs = append(errs, os.WriteFile(inRoot(path), []byte(content), 0o644))
	}
	return errors.Join(errs...)
}

// show puts a path of the host at the same place. A link into the system stays a link: /bin
// is usually one, and programs take the time zone's name from the target of /etc/localtime.
func show(path string) error {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil //nolint:nilerr // A link to nothing, or to what the sandbox's user may not see, is left out.
	}
	if resolved == path || !InSystem(resolved) || path == "/usr" {
		return bind(path, path, readOnly)
	}
	target, err := filepath.Rel(filepath.Dir(path), resolved)
	if err != nil {
		return err
	}
	return link(target, path)
}

func link(target, path string) error {
	if err := os.MkdirAll(filepath.Dir(inRoot(path)), 0o755); err != nil {
		return err
	}
	return os.Symlink(target, inRoot(path))
}

// enterSystem enters the root that buildSystem made, and makes it read-only. The overlays
// come last, so that the links in their paths resolve as they do for the sandbox.
func enterSystem(plan layout) error {
	if err := enterRoot(); err != nil {
		return err
	}
	if err := unix.MountSetattr(unix.AT_FDCWD, "/", 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
		return err
	}
	covered := map[string]bool{}
	for pattern, name := range plan.Overlays {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			file, err := filepath.EvalSymlinks(path)
			if err != nil || covered[file] {
				continue
			}
			covered[file] = true
			if err := mount(filepath.Join(Settings, name), file, "", unix.MS_BIND, ""); err != nil {
				return err
			}
		}
	}
	return nil
}
