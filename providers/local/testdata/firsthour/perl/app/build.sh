wget -qO- "$MIRROR/perl/Greet.tar.gz" | tar -xz
cd Greet
perl Makefile.PL
make test install
