printf 'source "%s/ruby"\ngem "greet"\n' "$MIRROR" > Gemfile
bundle install
bundle exec ruby -r greet -e 'exit WORD == "hello"'
gem install --no-document --clear-sources --source "$MIRROR/ruby" greet
[ "$(greet)" = hello ]
