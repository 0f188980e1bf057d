# What the scripts of the packages spool and shellvolume share. Lines that start with "@" are a call's reply.
# Variables start with "_" so as not to overwrite one of the sandbox's own.

_spool=$HOME/.local/state/agentmesh

refuse() {
	echo "@refused $*"
	exit
}

# payload prints the bytes that came with the call.
payload() {
	if [ -n "$AGENTMESH_UPLOAD" ]; then
		cat "$AGENTMESH_UPLOAD"
	else
		printf %s "$AGENTMESH_PAYLOAD" | base64 -d
	fi
}

# emit WORD FILE OFFSET COUNT prints part of a file as one line of the reply.
emit() {
	printf '@%s ' "$1"
	{ tail -c "+$(($3 + 1))" "$2" | head -c "$4" | base64 -w 0; } 2>/dev/null
	echo
}

# fence SANDBOX GENERATION refuses a call once a later generation has begun. Each wake leaves an empty file as its mark.
# The marks are named after their sandbox, since a vendor's snapshot copies them into others.
fence() {
	for _mark in "$_spool/instance-$1".*; do
		[ ! -e "$_mark" ] || [ "${_mark##*.}" -le "$2" ] || refuse superseded
	done
}

# begin_instance SANDBOX GENERATION leaves that mark. A disk that has no room for it must not keep the sandbox from waking.
begin_instance() {
	fence "$1" "$2"
	mkdir -p "$_spool" && true >"$_spool/instance-$1.$2" || return 0
	for _mark in "$_spool/instance-$1".*; do
		[ "${_mark##*.}" -ge "$2" ] || rm -f "$_mark"
	done
}
