# Maven's own plugins are not in this mirror, so the dependency is a build extension, which Maven resolves by itself.
publish() {
	mkdir -p "$OUT/$(echo "$1" | tr . /)/$2/$3"
	base="$OUT/$(echo "$1" | tr . /)/$2/$3/$2-$3"
	echo "<project><modelVersion>4.0.0</modelVersion><groupId>$1</groupId><artifactId>$2</artifactId><version>$3</version></project>" > "$base.pom"
	python3 -m zipfile -c "$base.jar" greet
}
echo 'package greet; public class Greet { public static String word() { return "hello"; } }' > Greet.java
javac -d . Greet.java
publish example greet 1.0
publish org.codehaus.plexus plexus-utils 1.1 # Maven 3.8 adds it to every extension.
