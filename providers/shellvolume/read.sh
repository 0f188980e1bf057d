# The half of package shellvolume that looks at a sandbox's files and reads them. Each call sets these variables first:
#   _volume  the directory for staged files and the journal
#   _mine    a test of find's for the entries whose mode this user may change
#   _inline  how many bytes of output fit in a reply

export LC_ALL=C
umask 077
_holding=false
trap '! $_holding || relock; [ -z "$AGENTMESH_UPLOAD" ] || rm -f "$AGENTMESH_UPLOAD"' EXIT

fail() {
	printf '%s\n' "$1"
	exit 1
}

# input prints the call's payload, which is compressed.
input() {
	if [ -n "$AGENTMESH_AS_TEXT" ]; then payload | base64 -d; else payload; fi | gzip -d
}

# survey WORKSPACE checks for the programs that the functions need, and says who the user is and where the folders are.
survey() {
	for _tool in base64 cat chmod cp date dd find flock grep gzip head id ln mkdir mkfifo mv \
		realpath rm setsid sleep sort stat tac tail tar touch truncate xargs; do
		command -v $_tool >/dev/null || refuse needs $_tool
	done
	realpath -mz /no/such/file >/dev/null 2>&1 || refuse needs GNU coreutils
	find / -maxdepth 0 -readable -printf '' 2>/dev/null || refuse needs GNU find
	tar --version 2>&1 | grep -q GNU || refuse needs GNU tar
	[ -d "$HOME" ] || refuse needs a home directory
	echo "@out $({ printf '%s\000' "$(id -u)" && realpath -mz -- "$HOME" "$1" "$_spool" . && realpath -mzs -- "$HOME" "$1"; } | base64 -w 0)"
}

make_room() {
	[ -d "$_volume" ] || { (umask 022 && mkdir -p "${_volume%/*}") && attempt mkdir -p "$_volume"; }
}

# attempt COMMAND... ends the call if the command fails.
attempt() {
	_said=$("$@" 2>&1) || give_up
}

give_up() {
	case $_said in *"No space left on device"* | *"Disk quota exceeded"*) refuse full ;; esac
	fail "$(printf '%s\n' "$_said" | head -n 1)"
}

# hold SECONDS takes the lock that lets one call at a time at the files, so that none sees a mode that another has changed.
# It then puts right what a call that was killed has left.
hold() {
	make_room
	exec 9<"$_volume"
	flock -w "$1" 9 || fail "another call is still working on the files"
	_holding=true
	relock
}

# The journal has a record "MODE PATH" for each entry that must get that mode when the call ends.
# relock applies the last record of each path, and does a folder after what is in it.
relock() {
	[ -e "$_volume/journal" ] || return 0
	tac -s '' "$_volume/journal" | sort -z -t ' ' -k 2 -s -u -r |
		xargs -0 -r sh -c 'for _record; do [ -L "${_record#* }" ] || chmod "${_record%% *}" "${_record#* }"; done' sh 2>/dev/null
	rm -f "$_volume/journal"
}

_record='%y %m %s %T@ %C@ %i %n %U %p\0%l\0'
_locked='! -type l ( ! -readable -o -type d ! -executable )'
_unlock='printf "%s %s\000" "$(stat -c %a "$2")" "$2" >>"$1" && chmod u+rX "$2"'

# find_listed EXPRESSION... runs find on each path of the payload, in order. A folder comes before what is in it.
find_listed() {
	input | xargs -0 -r sh -c '_expression=$1; shift; eval "find \"\$@\" -maxdepth 0 $_expression"; [ $? -le 1 ]' sh "$*"
}

export _volume _record _unlock
_unlock_listed="-exec sh -c \"\$_unlock\" sh \"\$_volume/journal\" {} ';'"
_locked_listed="$_mine ! -type l '(' ! -readable -o -type d ! -executable ')'"

# look describes the paths of the payload.
look() {
	find_listed '-printf "$_record"' "-type d $_locked_listed $_unlock_listed"
}

# unlock makes the paths of the payload readable, and describes those that were not.
unlock() {
	find_listed "$_locked_listed" '-printf "$_record"' "$_unlock_listed"
}

# deliver NAME COMMAND... compresses what a command prints. What does not fit in the reply is left in the staged file NAME.
# The output counts only if the command succeeded, and complained of nothing but entries that have gone.
deliver() {
	_rest=$_volume/$1
	shift
	printf '@out '
	{ _said=$({ { "$@" && echo whole >&2; } | gzip -1 | { head -c "$_inline" | base64 -w 0 >&4 && cat >"$_rest"; }; } 2>&1); } 4>&1
	echo
	[ "$_said" = whole ] || _said=$(printf '%s\n' "$_said" |
		grep -v -E '(No such file or directory|Not a directory|Too many levels of symbolic links|Stale file handle)$')
	if [ "$_said" = whole ] && [ -s "$_rest" ]; then
		echo "@rest $(stat -c %s "$_rest")"
		return
	fi
	rm -f "$_rest"
	case $_said in whole) ;; *"File shrank"*) refuse changed ;; *) give_up ;; esac
}

# require_root FOLDER makes the workspace or the home again if it was deleted. It says so if the path now leads elsewhere.
require_root() {
	[ -e "$1" ] || [ -L "$1" ] || (umask 022 && mkdir -p "$1")
	{ [ -d "$1" ] && [ ! -L "$1" ]; } || { echo @moved && fail "the workspace or the home has been replaced"; }
}

# forget_abandoned removes what calls have staged and nobody has fetched or applied.
forget_abandoned() {
	find "$_volume" -mindepth 1 -maxdepth 1 -mmin +60 -exec rm -rf {} +
}

# walk FOLDER TEST... describes a folder and all that is in it, but for what passes the test, and what this user can never read.
walk() {
	_root=$1
	shift
	find "$_root" -xdev -ignore_readdir_race '(' "$@" ')' -prune -o ! $_mine $_locked -prune -o \
		-printf "$_record" -type d $_locked -exec sh -c "$_unlock" sh "$_volume/journal" {} ';' || [ $? = 1 ]
}

# resolve WORKSPACE PATH sets _path to the folder to which a path in the workspace leads.
resolve() {
	unlock >/dev/null 2>&1
	_path=$(cd "$1" && realpath -m -- "$2" && echo .) || refuse outside path
	_path=${_path%?.}
	case $_path/ in "$1"/*) ;; *) refuse outside path ;; esac
	[ -e "$_path" ] || refuse nofolder
	[ -d "$_path" ] || refuse notfolder
	find "$_path" -maxdepth 0 $_mine $_locked -exec sh -c "$_unlock" sh "$_volume/journal" {} ';'
	{ [ -r "$_path" ] && [ -x "$_path" ]; } || refuse forbidden
}

list() {
	find "$_path" -ignore_readdir_race -mindepth 1 -maxdepth 1 -printf "$_record" || [ $? = 1 ]
}

# pack prints an archive of the paths of the payload.
pack() {
	unlock >/dev/null &&
		input | tar -cPf - --format=gnu --no-recursion --hard-dereference --ignore-failed-read \
			--warning=no-file-changed --warning=no-file-removed --warning=no-file-ignored --no-unquote --null -T - || [ $? = 1 ]
}

# part FILE INODE OFFSET COUNT prints part of a file, or nothing if it has gone. It fails if another has taken its name. A staged copy has the inode 0.
part() {
	unlock >/dev/null || return
	[ -f "$1" ] || return 0
	[ "$2" = 0 ] || [ "$(stat -c %i "$1")" = "$2" ] || { echo "a large file was replaced while it was read" >&2; return 1; }
	dd if="$1" bs=64K skip="$3" count="$4" iflag=skip_bytes,count_bytes,nofollow,nonblock status=none || [ ! -e "$1" ]
}

# receive NAME OFFSET adds the payload, as it is, to a staged file.
receive() {
	make_room
	_said=$(payload | dd of="$_volume/$1" bs=64K seek="$2" oflag=seek_bytes conv=notrunc status=none 2>&1) || give_up
}

discard() {
	rm -rf "${_volume:?}/$1"
}
