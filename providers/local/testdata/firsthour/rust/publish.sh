mkdir -p greet-1.0.0/src index/gr/ee
printf '[package]\nname = "greet"\nversion = "1.0.0"\n' > greet-1.0.0/Cargo.toml
echo 'pub const WORD: &str = "hello";' > greet-1.0.0/src/lib.rs
tar -czf "$OUT/greet.crate" greet-1.0.0
sum=$(sha256sum "$OUT/greet.crate" | cut -d ' ' -f 1)

# The index is a git repository, which every version of cargo can read.
cd index
echo "{\"dl\": \"$MIRROR/rust/{crate}.crate\"}" > config.json
echo "{\"name\": \"greet\", \"vers\": \"1.0.0\", \"deps\": [], \"features\": {}, \"cksum\": \"$sum\"}" > gr/ee/greet
git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm Publish
git clone -q --bare . "$REPOSITORY-index"
