.venv/bin/greet > index.html
exec .venv/bin/python -m http.server 3000
