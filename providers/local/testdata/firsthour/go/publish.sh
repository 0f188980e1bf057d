module=example.com/greet
mkdir -p $module@v1.0.0 "$OUT/$module/@v"
echo "module $module" | tee $module@v1.0.0/go.mod > "$OUT/$module/@v/v1.0.0.mod"
printf 'package greet\nconst Word = "hello"\n' > $module@v1.0.0/greet.go
echo v1.0.0 > "$OUT/$module/@v/list"
echo '{"Version": "v1.0.0"}' > "$OUT/$module/@v/v1.0.0.info"
python3 -c '
import sys, zipfile
with zipfile.ZipFile(sys.argv[1], "w") as archive:
    for name in sys.argv[2:]: archive.write(name)' "$OUT/$module/@v/v1.0.0.zip" $module@v1.0.0/*
