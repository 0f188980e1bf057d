mkdir -p Greet/lib Greet/t
echo 'package Greet; our $VERSION = 1; sub word { "hello" } 1;' > Greet/lib/Greet.pm
echo 'use Test::More tests => 1; use Greet; is Greet::word, "hello";' > Greet/t/word.t
echo 'use ExtUtils::MakeMaker; WriteMakefile(NAME => "Greet", VERSION => 1);' > Greet/Makefile.PL
tar -czf "$OUT/Greet.tar.gz" Greet
