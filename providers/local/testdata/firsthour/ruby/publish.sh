mkdir -p lib bin "$OUT/gems" "$OUT/quick/Marshal.4.8"
echo 'WORD = "hello"' > lib/greet.rb
printf '#!/usr/bin/env ruby\nrequire "greet"\nputs WORD\n' > bin/greet
ruby -r rubygems/package -r zlib -e '
spec = Gem::Specification.new("greet", "1.0") { |s| s.summary, s.authors, s.files, s.executables = "Greets", ["test"], ["lib/greet.rb"], ["greet"] }
Gem::Package.build(spec, true, false, "#{ARGV[0]}/gems/greet-1.0.gem")
File.binwrite("#{ARGV[0]}/quick/Marshal.4.8/greet-1.0.gemspec.rz", Zlib.deflate(Marshal.dump(spec)))
listed = [["greet", spec.version, "ruby"]]
{specs: listed, latest_specs: listed, prerelease_specs: []}.each do |name, specs|
  File.binwrite("#{ARGV[0]}/#{name}.4.8.gz", Zlib.gzip(Marshal.dump(specs)))
end' "$OUT"
