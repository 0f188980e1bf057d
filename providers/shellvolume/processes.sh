# The half of package shellvolume that ends and pauses processes. It signals only those that own_processes prints.

# own_processes MARKER prints the ids of the live processes that have the marker in their environment, and of their descendants.
# It leaves out the volume's own calls, and the processes that this one runs under. With a second argument, it leaves out paused ones too.
own_processes() {
	case $1 in ?*=??*) ;; *) return ;; esac
	_own=' ' _spared=' ' _parents=
	for _file in $(grep -lszF -e "$1" /proc/[0-9]*/environ); do
		_file=${_file#/proc/}
		_own="$_own${_file%/*} "
	done
	[ "$_own" != ' ' ] || return 0
	for _file in $(grep -lsz '^AGENTMESH_VOLUME=' /proc/[0-9]*/environ); do
		_file=${_file#/proc/}
		_spared="$_spared${_file%/*} "
	done
	_pid=$$
	while [ "$_pid" -gt 0 ] && status_of "$_pid"; do
		_spared="$_spared$_pid " _pid=$_parent
	done
	_found=' '
	for _pid in $_own; do
		case $_spared in *" $_pid "*) ;; *) _found="$_found$_pid " ;; esac
	done
	for _file in /proc/[0-9]*; do
		! status_of "${_file#/proc/}" || _parents="$_parents ${_file#/proc/}:$_parent"
	done
	until [ "$_found" = "$_own" ]; do
		_own=$_found
		for _pair in $_parents; do
			case $_found in *" ${_pair#*:} "*) ;; *) continue ;; esac
			case $_found$_spared in *" ${_pair%:*} "*) ;; *) _found="$_found${_pair%:*} " ;; esac
		done
	done
	for _pid in $_found; do
		status_of "$_pid" && kill -0 "$_pid" 2>/dev/null || continue
		case $_state$2 in [ZX]* | [Tt]?*) ;; *) echo "$_pid" ;; esac
	done
}

# status_of PID sets _state and _parent. They follow the last bracket, since the process's name before it may hold anything.
status_of() {
	_status=
	{ while IFS= read -r _line; do _status=$_line; done <"/proc/$1/stat"; } 2>/dev/null
	[ -n "$_status" ] || return
	_status=${_status##*) }
	_state=${_status%% *} _status=${_status#* }
	_parent=${_status%% *}
}

# end_processes MARKER pauses all before it kills any, since a child that outlived its parent could no longer be told from a stranger.
end_processes() {
	_rounds=100
	while _pids=$(own_processes "$1") && [ -n "$_pids" ]; do
		[ $((_rounds -= 1)) -gt 0 ] || fail "some processes do not end"
		kill -s STOP $_pids 2>/dev/null
		kill -s KILL $_pids $(own_processes "$1") 2>/dev/null
		sleep 0.01
	done
}

# while_paused MARKER COMMAND... runs a command while the sandbox's processes are paused. Another process, in a session of its own,
# is told each id first, and resumes them all when its input ends. So none stays paused, however this call ends.
while_paused() {
	_marker=$1
	shift
	{
		read -r _ready <"$_copies/ready" || exit
		for _round in 1 2 3 4 5; do
			_pids=$(own_processes "$_marker" running)
			[ -n "$_pids" ] && echo $_pids || break
			kill -s STOP $_pids 2>/dev/null
		done
		"$@" >&5
	} | setsid sh -c 'echo >"$1"; _pids=$(cat); [ -z "$_pids" ] || kill -s CONT $_pids' sh "$_copies/ready" >/dev/null 2>&1
} 5>&1

# copy_if_still FILE... copies the files, and leaves their description in "listing" if none of them changed meanwhile.
# The pause is for the coarse clock of files: after it, any write gives a later time than the first look saw.
copy_if_still() {
	look >"$_copies/before" 2>/dev/null || return
	sleep 0.011
	_number=0
	for _file; do
		rm -f "$_copies/$((_number += 1))"
		[ -L "$_file" ] || [ ! -f "$_file" ] || cp -P --sparse=always "$_file" "$_copies/$_number" 2>/dev/null || return
	done
	[ "$(look 2>/dev/null | files_of)" = "$(files_of <"$_copies/before")" ] && mv "$_copies/before" "$_copies/listing"
}

files_of() {
	grep -az '^f ' | base64
}

# copy_at_once NAME MARKER FILE... stages copies, named 1, 2 and so on, of the files as they were at one moment, and describes them.
# It pauses the sandbox's processes only if the files are being written to.
copy_at_once() {
	_copies=$_volume/$1 _marker=$2
	shift 2
	rm -rf "$_copies" && mkdir "$_copies" && mkfifo "$_copies/ready" && unlock || return
	copy_if_still "$@"
	_deadline=$(($(date +%s) + 20))
	until [ -e "$_copies/listing" ]; do
		head -c 65536 /dev/urandom >"$_copies/room" || return # It complains if the copy failed for want of room.
		[ "$(date +%s)" -lt $_deadline ] || fail "a database is being written to by a process that cannot be paused" >&2
		while_paused "$_marker" copy_if_still "$@"
	done
	cat "$_copies/listing"
}
