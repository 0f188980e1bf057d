mkdir package
echo '{"name": "greet", "version": "1.0.0", "bin": "cli.js"}' > package/package.json
echo 'module.exports = "hello"' > package/index.js
printf '#!/usr/bin/env node\nconsole.log(require("."))\n' > package/cli.js
tar -czf "$OUT/greet.tgz" package
cat > "$OUT/greet" <<EOF
{"name": "greet", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
  {"name": "greet", "version": "1.0.0", "bin": {"greet": "cli.js"}, "dist": {"tarball": "$MIRROR/node/greet.tgz"}}}}
EOF
