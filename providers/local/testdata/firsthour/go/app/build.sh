export GOPROXY="$MIRROR/go" GOSUMDB=off GOFLAGS=-gcflags=all=-N
go mod init app
go get example.com/greet@v1.0.0
go install
go test -vet=off
