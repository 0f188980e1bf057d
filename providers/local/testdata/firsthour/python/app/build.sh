export PIP_INDEX_URL="$MIRROR/python/" PIP_DISABLE_PIP_VERSION_CHECK=1
python3 -m venv .venv
.venv/bin/pip install greet
.venv/bin/python -c 'import greet; assert greet.WORD == "hello"'
python3 -m pip install greet
[ "$(greet)" = hello ]
python3 -c '
import getpass, mimetypes, multiprocessing, socket, zoneinfo
assert getpass.getuser() == "agent"
assert socket.getservbyname("https") == 443 and socket.getprotobyname("tcp") == 6
assert socket.gethostbyname(socket.gethostname()) == "127.0.0.1"
zoneinfo.ZoneInfo("Asia/Tokyo"), multiprocessing.Lock()'
