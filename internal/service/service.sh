# The sandbox's half of package service. Each call loads these functions from AGENTMESH_SERVICES, and runs one.
# Lines that start with "@" are its reply. Variables start with "_" so as not to overwrite one of the sandbox's own.
#
# A service is a keeper, which runs the command again and again, and a logger. It has a folder with these files:
#   stamp           which version of the service this is, and for which instance it was started
#   keeper, logger  locked for as long as that process lives
#   state           what the keeper last reported
#   log, log.old    the latest output
#
# No process id is stored, since one could be another process's after a stop. All that belongs to a service
# has a mark in its environment, or is in the session of a process that has.

refuse() {
	echo "@refused $*"
	exit
}

check() {
	for _tool in base64 cat cksum dd flock grep mkdir mkfifo mv rm setsid sleep tail tr wc; do
		command -v $_tool >/dev/null || refuse lacks $_tool
	done
	[ -r /proc/uptime ] && [ -r "/proc/$$/environ" ] || refuse lacks /proc
}

# locate sets _key, which tells this sandbox from others that share its machine, and _root, which holds the services' folders.
# It goes by the workspace, where each call starts, because a create's variables can give two sandboxes one HOME.
locate() {
	check
	_key=$(pwd -P | cksum)
	_key=${_key%% *}
	case $TMPDIR in /*) _root=$TMPDIR ;; *) _root=/tmp ;; esac
	_root=$_root/.agentmesh-services-$_key
}

# clock sets _now, in hundredths of a second.
clock() {
	read -r _now _rest </proc/uptime
	_now=$((${_now%.*} * 100 + 1${_now#*.} - 100))
}

# overwrite FILE TEXT replaces a file's line in place, which works on a full disk and never shows an empty file.
overwrite() {
	printf '%-255s\n' "$2" 1<>"$1"
}

# sockets_on PORT sets _sockets to a word that names the sockets which listen on a port, or to "-".
sockets_on() {
	_sockets=-
	[ "$1" != 0 ] || return 0
	while read -r _rest _rest _rest _rest _rest _rest _rest _rest _rest _inode _rest; do
		[ ${#_sockets} -gt 100 ] || _sockets=$_sockets$_inode${_inode:+,}
	done <<-END
		$(grep -hs ":$(printf %04X "$1") 0*:0000 0A " /proc/net/tcp /proc/net/tcp6)
	END
}

# add_sessions MARK... adds the sessions of the processes that have one of the marks to _sessions, except this process's own.
# Marks are matched as patterns, since BusyBox's grep -F stops at the first variable. So a name here has commas for its dots.
add_sessions() {
	_patterns= _anchored=
	for _mark; do _patterns="$_patterns -e AGENTMESH_SERVICE=$_mark" _anchored="$_anchored -e ^AGENTMESH_SERVICE=$_mark"; done
	for _file in $(LC_ALL=C grep -ls $_patterns /proc/[0-9]*/environ); do
		# The session follows the last bracket, since the process's name before it may hold anything.
		_line=
		while IFS= read -r _rest; do _line=$_rest; done <"${_file%/*}/stat"
		_line=${_line##*) }
		_line=${_line#* * * }
		case "$_sessions||0|$$|" in *"|${_line%% *}|"*) continue ;; esac
		# A mark inside another variable's value, as in a copy of a service's log, does not count.
		LC_ALL=C tr '\n\000' ' \n' <"$_file" | LC_ALL=C grep -q $_anchored || continue
		_sessions="$_sessions|${_line%% *}"
	done
}

# find_members MARK... sets _members to the live processes of those sessions and of earlier ones, and fails if there are none.
find_members() {
	add_sessions "$@"
	_members=
	[ -n "$_sessions" ] || return
	for _file in $(LC_ALL=C grep -lsE "\) [^ZX] [0-9]+ [0-9]+ (${_sessions#|}) [^)]*\$" /proc/[0-9]*/stat); do
		_file=${_file#/proc/}
		_members="$_members ${_file%/*}"
	done
	[ -n "$_members" ]
}

# await_end SIGNAL SECONDS MARK... sends a signal to the members until none is left, and fails if that takes too long.
await_end() {
	clock
	_signal=$1 _deadline=$((_now + $2 * 100))
	shift 2
	while find_members "$@"; do
		clock
		[ "$_now" -lt $_deadline ] || return
		kill -s "$_signal" $_members
		sleep 0.02
	done
}

# end_services MARK... asks the services to end, and kills what is left of them after three seconds.
end_services() {
	_sessions=
	find_members "$@" || return 0
	kill -s TERM $_members
	await_end CONT 3 "$@" || await_end KILL 2 "$@"
}

# report PHASE writes the keeper's state.
report() {
	overwrite state "$1 $_ends $_quick $_code $_began $_sockets"
}

# keep is the keeper. It leads a session, and finds the service in AGENTMESH_WORKSPACE, AGENTMESH_PORT and AGENTMESH_DEFINITION.
# Its standard output stays open until it has written its first state.
keep() {
	_workspace=$AGENTMESH_WORKSPACE _port=$AGENTMESH_PORT _ends=0 _quick=0 _code=- _pause=25
	unset AGENTMESH_SERVICES AGENTMESH_WORKSPACE AGENTMESH_PORT AGENTMESH_MARK
	# Each pipe is open at both ends. So input never ends, and output never raises SIGPIPE.
	exec 5<>input 6<>output
	{ exec >/dev/null 8>&- && record; } &
	exec 7>&-
	while :; do
		sockets_on "$_port"
		clock
		_began=$_now
		report up
		exec >/dev/null
		# The outer shell keeps the mark, also if the command overwrites its own environment, as nginx does.
		_session=$(exec 8>&- && cd "$_workspace" 2>&6 &&
			exec setsid sh -c 'echo $$; exec >/dev/null; (exec sh -c "eval \"\$AGENTMESH_DEFINITION\"" <&5 >&6 2>&6 5<&- 6>&-); exit')
		_code=$?
		clock
		_ends=$((_ends + 1)) _quick=$((_now - _began < 1000 ? _quick + 1 : 0))
		[ $((_now - _began)) -lt 3000 ] || _pause=25
		report down
		_sessions=${_session:+|$_session}
		await_end KILL 2 "$AGENTMESH_SERVICE" 8>&-
		sleep $((_pause / 100)).$((_pause / 10 % 10))$((_pause % 10)) 8>&-
		_pause=$((_pause < 500 ? _pause * 2 : 1000))
	done
}

# record is the logger. dd writes what it reads at once, and ends after 256 KiB at most. If the log cannot be written,
# the next piece of output is dropped, so that the loop turns only as often as the service prints.
record() {
	while :; do
		dd bs=4096 count=64 <&6 >>log 7>&- || dd bs=65536 count=1 <&6 7>&- || sleep 1
		[ "$(wc -c <log)" -lt 327680 ] || mv -f log log.old
	done
}

# is_current NAME STAMP succeeds if the service's keeper and logger live, and were started for that stamp.
is_current() {
	read -r _found <"$_root/$1/stamp" && [ "$_found" = "$2" ] && [ -s "$_root/$1/state" ] &&
		! flock -n 8 8<>"$_root/$1/keeper" && ! flock -n 8 8<>"$_root/$1/logger"
}

# start NAME STAMP PORT NUMBER starts a keeper, and returns once that has its mark and a state.
start() {
	mkdir "$_root/$1" || return
	_started=$(
		eval "export AGENTMESH_DEFINITION=\"\$_definition_$4\""
		export AGENTMESH_WORKSPACE="$PWD" AGENTMESH_PORT="$3" AGENTMESH_MARK="$_key/$1/"
		cd "$_root/$1" && echo "$2" >stamp && mkfifo input output && exec 7>logger 8>keeper 9>&- && flock 7 && flock 8 || exit
		# The second setsid forks, where "&" would make the command ignore SIGINT. The mark is set only in the new session.
		exec setsid setsid sh -c 'AGENTMESH_SERVICE=$AGENTMESH_MARK exec sh -c "eval \"\$AGENTMESH_SERVICES\"; keep" keeper' </dev/null
	)
}

# describe NAME STAMP PORT prints "@service NAME PHASE ENDS QUICK-ENDS CODE AGE TAKEN", if the service was started for that stamp.
# TAKEN says that what listens on its port was there before its latest run.
describe() {
	read -r _found <"$_root/$1/stamp" && [ "$_found" = "$2" ] || return 0
	read -r _phase _ends _quick _code _began _before <"$_root/$1/state" || return 0
	_taken=false
	[ "$_before" = - ] || { sockets_on "$3" && [ "$_sockets" != "$_before" ]; } || _taken=true
	clock
	echo "@service $1 $_phase $_ends $_quick $_code $((_now - _began)) $_taken"
}

# each FUNCTION calls a function with NAME STAMP PORT NUMBER for each wanted service.
each() {
	_number=0
	for _service in $_wanted; do
		_port=${_service#*/*/} _stamp=${_service#*/}
		"$1" "${_service%%/*}" "${_stamp%/*}" "$_port" $((_number += 1))
	done
}

# take_definition moves a definition out of the environment, so that no other service inherits it.
take_definition() {
	eval "_definition_$4=\$AGENTMESH_DEFINITION_$4"
	unset "AGENTMESH_DEFINITION_$4"
}

note_if_current() {
	! is_current "$1" "$2" || _current="$_current$1/"
}

start_unless_current() {
	case $_current in *"/$1/"*) ;; *) start "$@" ;; esac
}

# converge ends all but the wanted services that are current, and starts the other wanted ones.
converge() {
	_current=/ _stale=
	each note_if_current
	for _mark in $(LC_ALL=C grep -ahos "AGENTMESH_SERVICE=$_key/[A-Za-z0-9,_-]*/" /proc/[0-9]*/environ); do
		case $_current in *"/${_mark#*/}"*) continue ;; esac
		case "$_stale " in *" ${_mark#*=} "*) ;; *) _stale="$_stale ${_mark#*=}" ;; esac
	done
	[ -z "$_stale" ] || end_services $_stale
	for _folder in "$_root"/*; do
		case $_current in *"/${_folder##*/}/"*) ;; *) [ ! -e "$_folder" ] || rm -rf "$_folder" ;; esac
	done
	each start_unless_current
}

# sync_services ENVIRONMENT GENERATION REVISION makes the services be those in AGENTMESH_WANTED, which has a word NAME/STAMP/PORT
# for each, and describes them. It changes nothing if a call for a later generation or revision has come first.
# A call for another environment always wins: the sandbox is then a copy of that one's, with its memory.
sync_services() {
	locate
	_wanted=$AGENTMESH_WANTED
	unset AGENTMESH_WANTED
	each take_definition
	[ -d "$_root" ] || { mkdir -p "${_root%/*}" && mkdir -m 700 "$_root"; }
	if ! [ -O "$_root" ] || ! true >>"$_root/.fence"; then
		end_services "$_key/" # Their folder has been deleted, and no new one can be made.
		refuse unwritable
	fi
	exec 9<"$_root/.fence"
	flock 9 || exit
	read -r _environment _generation _revision <&9
	if [ "$_environment" = "$1" ] && { [ "$_generation" -gt "$2" ] || { [ "$_generation" = "$2" ] && [ "$_revision" -gt "$3" ]; }; }; then
		echo @late
	else
		overwrite "$_root/.fence" "$1 $2 $3"
		converge
	fi
	each describe
	echo @done
}

# print_listening PORT... prints those of the ports on which something listens.
print_listening() {
	for _port; do
		sockets_on "$_port"
		[ "$_sockets" = - ] || echo "$_port"
	done
	echo @done
}

# print_log COUNT prints the end of the output of the service NAME/STAMP in AGENTMESH_WANTED.
print_log() {
	locate
	if cd "$_root/${AGENTMESH_WANTED%/*}" && read -r _found <stamp && [ "$_found" = "${AGENTMESH_WANTED#*/}" ]; then
		cat log.old log | tail -c "$1" | base64
	fi
	echo @done
}
