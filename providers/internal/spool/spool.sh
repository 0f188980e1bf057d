# The sandbox's half of package spool. Each call loads these functions from
# AGENTMESH_SPOOL, with those of package shellcall, and runs one or two.
#
# A process is a directory, claimed by a symbolic link under the process's name:
#   out, err  all that it printed
#   keeper    the id of the shell that watches it; group, that of its process group
#   stopped   a link to the reason why it was stopped
#   exit      a link to "CODE OUT-SIZE ERR-SIZE [REASON]"
#   released  there once the output is discarded
# Links are used where the first writer must win and a reader must see all or nothing.

_workspace=$HOME/workspace
_unfinished=
trap '[ -z "$AGENTMESH_UPLOAD$_unfinished" ] || rm -f "$AGENTMESH_UPLOAD" "$_unfinished"' EXIT

# prepare checks for the programs that these functions need, and makes the directories.
prepare() {
	for _tool in base64 cat chmod date dd grep head ln mkdir mkfifo mktemp mv \
		readlink realpath rm setsid sleep stat tail timeout touch; do
		command -v $_tool >/dev/null || refuse lacks $_tool
	done
	realpath -m /no/such/file >/dev/null || refuse lacks GNU coreutils
	mkdir -p "$_workspace" "$_spool" || refuse lacks a writable home directory
}

# locate FIELD PATH sets _path to where a path in the workspace really leads.
locate() {
	[ -d "$_workspace" ] || mkdir -p "$_workspace"
	cd -P "$_workspace" || exit
	_path=$(realpath -m -- "$2" && echo .) || refuse outside "$1"
	_path=${_path%?.}
	case $_path/ in "$PWD"/*) ;; *) refuse outside "$1" ;; esac
}

# read_file PATH COUNT
read_file() {
	locate path "$1"
	[ -e "$_path" ] || refuse missing
	[ -f "$_path" ] || refuse irregular
	[ -r "$_path" ] || refuse forbidden
	emit out "$_path" 0 "$2"
}

# store FILE OFFSET END writes the payload into a file, with holes for its zeros.
store() {
	if ! _said=$(payload |
		LC_ALL=C dd of="$1" bs=4096 seek="$2" iflag=fullblock oflag=seek_bytes conv=notrunc,sparse status=none 2>&1); then
		case $_said in *"No space left"* | *"quota exceeded"*) refuse full ;; esac
		echo "$_said"
		exit
	fi
	[ "$(stat -c %s "$1")" -ge "$3" ]
}

# write_file PATH SIZE gives the file its new content by a rename, so that a failure leaves the old content.
write_file() {
	locate path "$1"
	[ ! -e "$_path" ] || [ -f "$_path" ] || refuse irregular
	{ mkdir -p "${_path%/*}" && [ -w "${_path%/*}" ] && { [ ! -e "$_path" ] || [ -w "$_path" ]; }; } || refuse forbidden
	_unfinished=$(mktemp -u "${_path%/*}/.agentmesh-XXXXXXXXXX")
	[ ! -e "$_path" ] || { true >"$_unfinished" && chmod "$(stat -c %a "$_path")" "$_unfinished"; }
	store "$_unfinished" 0 "$2" && mv -fT "$_unfinished" "$_path"
}

# keep_secrets SANDBOX SIZE stores the payload, with which every later command begins, if it changes any variable.
# The vendor's own variables are fixed at the create.
keep_secrets() {
	if [ "$(export -p)" = "$(eval "$(payload)" && export -p)" ]; then
		rm -f "$_spool/secrets-$1"
		return
	fi
	_unfinished=$(mktemp "$_spool/.XXXXXXXXXX") && store "$_unfinished" 0 "$2" && mv -fT "$_unfinished" "$_spool/secrets-$1"
}

# draft enters a new process directory, which has no name yet.
draft() {
	[ -d "$_spool" ] || mkdir -p "$_spool"
	_draft=$(mktemp -d "$_spool/.XXXXXXXXXX") && cd -P "$_draft" && true >out 2>err
}

# claim NAME gives the draft its name, or discards it if the name is taken.
claim() {
	ln -sn "$PWD" "$_spool/$1" 2>/dev/null && return
	rm -rf "$PWD"
	return 1
}

# enter NAME changes to a process's directory, or refuses a process that is unknown or released.
enter() {
	{ cd -P "$_spool/$1" 2>/dev/null && [ ! -e released ]; } || refuse unknown
}

# start NAME CWD SECONDS BLOCKS INPUT SANDBOX runs the payload. The keeper makes the claim
# once it is detached, so a call that is cut short leaves no name without a process.
start() {
	[ ! -L "$_spool/$1" ] || return 0
	locate cwd "$2"
	[ -d "$_path" ] || refuse cwd
	{ draft && { [ ! -e "$_spool/secrets-$6" ] || cat "$_spool/secrets-$6"; } >script && payload >>script; } || exit
	(
		unset AGENTMESH_PAYLOAD AGENTMESH_UPLOAD
		# The second setsid forks. "&" would make the command ignore SIGINT.
		AGENTMESH_KEEPER=$PWD setsid setsid sh -c 'eval "$AGENTMESH_SPOOL"; keep "$@"' keeper "$1" "$_path" "$3" "$4" "$5"
	) </dev/null >/dev/null 2>&1
	_tries=1000
	until [ -L "$_spool/$1" ]; do
		[ $((_tries -= 1)) -gt 0 ] || exit
		sleep 0.005
	done
}

# keep NAME DIRECTORY SECONDS BLOCKS INPUT is the keeper: it runs the command, records its output and writes its exit.
keep() {
	echo $$ >keeper
	# Output goes through pipes, since a command that opens /dev/stdout would empty a file.
	mkfifo out.pipe err.pipe in.pipe queue running || exit
	exec 4<>queue
	[ "$5" = false ] || mkdir input
	claim "$1" || exit

	record out "$4" <out.pipe &
	_out=$!
	record err "$4" <err.pipe &
	_err=$!
	_stdin=/dev/null _feeder=
	if [ "$5" = true ]; then
		feed <&4 >in.pipe &
		_stdin=in.pipe _feeder=$!
	fi
	{ timeout "$3" cat || stop timeout; } <running &
	exec 3>running

	# A subshell has the redirections, or the keeper's note of a fatal signal would be in the output.
	(
		unset AGENTMESH_SPOOL AGENTMESH_KEEPER
		export AGENTMESH_PROCESS="$PWD"
		exec setsid sh -c 'echo $$ >group; [ ! -L stopped ] && cd "$1" || exit 137
			set --; unset OLDPWD; eval "$(cat "$AGENTMESH_PROCESS/script"; rm "$AGENTMESH_PROCESS/script")"' sh "$2"
	) <$_stdin >out.pipe 2>err.pipe 3>&- 4>&-
	_code=$?
	exec 3>&-
	[ -z "$_feeder" ] || kill "$_feeder"

	# What the command left in the background may hold the pipes for ever.
	_tries=100
	while { kill -0 $_out || kill -0 $_err; } && [ $((_tries -= 1)) -gt 0 ]; do sleep 0.01; done
	ln -s "$_code $(stat -c %s out) $(stat -c %s err) $(readlink stopped)" exit
}

# record FILE BLOCKS keeps a stream up to a size. With no limit, a failure means a full disk.
record() {
	(trap '' XFSZ; [ "$2" = 0 ] || ulimit -f "$2"; exec cat >>"$1") && return
	[ "$2" != 0 ] || stop lost
	cat >/dev/null
}

# feed passes each queued key's data on once, until it reads a full stop.
feed() {
	while read -r _key && [ "$_key" != . ]; do
		[ -e "input/$_key.sent" ] || cat "input/$_key"
		true >"input/$_key.sent"
		rm -f "input/$_key"
	done
}

# enter_input NAME fails if input would never be read.
enter_input() {
	enter "$1"
	[ ! -L exit ] && [ ! -e closed ] || return
	[ -d input ] || refuse deaf
}

# write_input NAME KEY queues the payload for standard input, once for each key.
write_input() {
	enter_input "$1" || return 0
	{ payload >"input/.$$" && mv -n "input/.$$" "input/$2"; } || [ -e "input/$2" ] || [ -L exit ] || exit
	rm -f "input/.$$"
	echo "$2" 1<>queue
}

# close_input NAME
close_input() {
	enter_input "$1" || return 0
	echo . 1<>queue && true >closed
}

# stop REASON kills the process group, and whatever left it but still has the process's mark.
stop() {
	[ ! -L exit ] || return 0
	ln -s "$1" stopped 2>/dev/null
	{ read -r _group <group && kill -s KILL -- "-$_group"; } 2>/dev/null
	for _round in 1 2 3 4 5 6 7 8 9 10; do
		_marked=$(grep -lsF "AGENTMESH_PROCESS=$PWD" /proc/[0-9]*/environ)
		[ -n "$_marked" ] || break
		for _file in $_marked; do
			_file=${_file#/proc/}
			kill -s KILL "${_file%/*}" 2>/dev/null
		done
	done
	return 0
}

# kill_process NAME
kill_process() {
	if [ ! -L "$_spool/$1" ]; then
		{ draft && ln -s "137 0 0 killed" exit; } || exit
		claim "$1"
	fi
	cd -P "$_spool/$1" && stop killed
}

# release NAME
release() {
	kill_process "$1" && true >released && rm -rf out err input script
}

# await CONDITION waits some ten seconds at most for the condition or the exit, which it reports.
await() {
	_tries=0
	until [ -L exit ] || eval "$1"; do
		if [ $((_tries += 1)) -gt 210 ]; then
			read -r _keeper <keeper
			grep -qsF "AGENTMESH_KEEPER=$PWD" "/proc/$_keeper/environ" || [ -L exit ] || refuse unknown
			break
		fi
		if [ $_tries -le 10 ]; then sleep 0.01; else sleep 0.05; fi
	done
	[ ! -e released ] || refuse unknown
	_exit=$(readlink exit) && echo "@exit $_exit"
}

# follow NAME OUT-OFFSET ERR-OFFSET COUNT waits for more output or the exit, and prints what is new.
follow() {
	enter "$1"
	_seen="$2:$3:"
	await '[ "$(stat --printf %s: out err)" != "$_seen" ]'
	emit out out "$2" "$4"
	emit err err "$3" "$4"
}

# collect NAME COUNT reports a process that has ended.
collect() {
	enter "$1"
	await false || return 0
	emit out out 0 "$2"
	emit err err 0 "$2"
}

# forget NAME removes a process that has ended. Its name stays taken, in case a late start is still on its way.
forget() {
	cd -P "$_spool/$1" 2>/dev/null || return 0
	rm -rf "$PWD"
}

# _identity is the format in which stat tells a file from another that takes its name.
_identity=%i:%.9W

# examine PATH prints what a path leads to, as "KIND MODE SIZE TIME IDENTITY", and then its real path on a new line.
examine() {
	locate path "$1"
	if [ ! -e "$_path" ]; then
		_found="none 0 0 0 0"
	elif [ -d "$_path" ]; then
		_found=$(LC_ALL=C stat -c 'folder %a 0 %.9Y 0' "$_path")
	else
		[ -f "$_path" ] || refuse irregular
		_found=$(LC_ALL=C stat -c "file %a %s %.9Y $_identity" "$_path")
	fi
	echo "@out $(printf '%s\n%s' "$_found" "$_path" | base64 -w 0)"
}

# stage STAGING FILE OFFSET END writes the payload to a file that is on its way in.
stage() {
	mkdir -p "$_spool" && mkdir -p -m 700 "$_spool/$1" && store "$_spool/$1/$2" "$3" "$4"
}

# piece FILE OFFSET COUNT IDENTITY prints part of a file. A relative FILE is a staged one, and has no identity.
piece() {
	cd -P "$_spool" || exit
	[ -e "$1" ] || refuse changed
	[ -r "$1" ] || refuse forbidden
	emit out "$1" "$2" "$3"
	[ -z "$4" ] || [ "$(LC_ALL=C stat -c "$_identity" "$1")" = "$4" ] || refuse changed
}

# unstage STAGING
unstage() {
	rm -rf "${_spool:?}/$1"
}

# unstage_older SECONDS removes the staging directories that have not changed for so long.
unstage_older() {
	for _staging in "$_spool"/transfer-*; do
		[ -e "$_staging" ] && _changed=$(stat -c %Y "$_staging") || continue
		[ $(($(date +%s) - _changed)) -lt "$1" ] || rm -rf "$_staging"
	done
	return 0
}
