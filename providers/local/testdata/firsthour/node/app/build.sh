echo '{"name": "app", "scripts": {"test": "node --test"}}' > package.json
echo 'require("node:assert").equal(require("greet"), "hello")' > greet.test.js
export npm_config_registry="$MIRROR/node/" npm_config_audit=false
npm install greet
npm test
npm install -g greet
[ "$(greet)" = hello ]
