export CARGO_REGISTRIES_MIRROR_INDEX="$MIRROR/git/rust-index"
cargo test
cargo install --debug --path .
