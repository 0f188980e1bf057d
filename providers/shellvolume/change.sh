# The half of package shellvolume that changes a sandbox's files. Changes arrive in pieces, each an archive with these entries:
#   files/BATCH/NAME  a file or link that is to be renamed into its folder
#   parts/N           a part of a large file
#   steps             what puts the parts together
#   plan.N, finish.N  the steps that apply the changes, and those that then give the folders their times

# stage NAME NUMBER unpacks a piece, unless it already has.
stage() {
	make_room
	[ "$2" != 1 ] || attempt mkdir -p "$_volume/$1"
	cd "$_volume/$1" || fail "the staged changes have been removed"
	[ ! -e "staged.$2" ] || return 0
	exec 8<.
	flock -w 45 8 || fail "an earlier send of this piece is still being unpacked"
	if [ ! -e "staged.$2" ]; then
		attempt unpack
		. ./steps
		rm -rf parts
		attempt touch "staged.$2"
	fi
	exec 8<&-
}

unpack() {
	input | tar -xpf - --no-same-owner --warning=no-timestamp
}

# splice PART FILE OFFSET writes a part into its file, with holes for its zeros.
splice() {
	attempt dd if="parts/$1" of="files/$2" bs=4096 seek="$3" oflag=seek_bytes conv=notrunc,sparse status=none
}

# seal FILE SIZE MODE TIME completes a file that came in parts.
seal() {
	attempt truncate -s "$2" "files/$1"
	attempt touch -d "$4" "files/$1"
	attempt chmod "$3" "files/$1"
}

# apply NAME STEPS starts the plan, once, in a process that outlives the call. It waits some time, and reports the result if there is one.
# That process holds the staging directory's lock for as long as it runs. STEPS loads these functions and checks the fence.
apply() {
	cd "$_volume/$1" || fail "the staged changes have been removed"
	exec 8<.
	flock -w 20 8 || return 0
	if [ ! -e result ]; then
		AGENTMESH_PAYLOAD= AGENTMESH_UPLOAD= setsid setsid sh -c "$2 && run_plan && echo @done" </dev/null >result 2>&1
		exec 8<&- 8<.
		flock -w 20 8 || return 0
	fi
	rm -rf files plan.* finish.*
	echo "@out $({ echo && tail -c 4096 result; } | base64 -w 0)"
}

run_plan() {
	_staging=$PWD _lenient=false _denied=false
	for _plan in "$_staging"/plan.* "$_staging"/finish.*; do
		. "$_plan"
	done
	relock
}

# lenient true|false says whether the next steps are in the home, where what belongs to another user is left as it is.
lenient() {
	_lenient=$1
}

deny() {
	$_lenient || refuse denied
	_denied=true
}

# alter COMMAND... is attempt for a command that may meet what belongs to another user, or a mount.
alter() {
	_said=$("$@" 2>&1) && return
	case $_said in
	*"No space left on device"* | *"Disk quota exceeded"*) give_up ;;
	*"Permission denied"* | *"Operation not permitted"* | *"Read-only file system"* | *"resource busy"* | *"different device"*) deny ;;
	*) give_up ;;
	esac
	return 1
}

is_folder() {
	[ -d "$1" ] && [ ! -L "$1" ]
}

is_mine() {
	[ "$_mine" = -true ] || [ -O "$1" ]
}

# reach FOLDER changes to a folder, unless it is missing or a link lies on the way.
reach() {
	cd -P "$1" 2>/dev/null && [ "$PWD" = "$1" ]
}

# enter FOLDER is reach for a folder that must be there, unless it could not be made.
enter() {
	reach "$1" && return
	if is_folder "$1" && [ ! -x "$1" ]; then deny; elif ! { $_lenient && $_denied; }; then fail "a folder has gone, or is now a link"; fi
	return 1
}

# at_last MODE PATH has relock give a folder its mode.
at_last() {
	printf '%s %s\000' "$1" "$2" >>"$_volume/journal" || refuse full
}

# open FOLDER NAME lets the steps that follow change a folder's entries.
open() {
	reach "$1" && is_folder "./$2" && is_mine "./$2" || return 0
	[ -r "./$2" ] && [ -w "./$2" ] && [ -x "./$2" ] && return
	at_last "$(stat -c %a "./$2")" "${1%/}/$2"
	alter chmod u+rwx "./$2"
}

# remove FOLDER NAME leaves a mount, and a folder with files of another user that no snapshot has.
remove() {
	reach "$1" || return 0
	if is_folder "./$2"; then
		[ "$(stat -c %d "./$2")" = "$(stat -c %d .)" ] || return 0
		if $_lenient; then _unsaved="( ! -type d -o $_locked )"; else _unsaved=$_locked; fi
		_found=$(find "./$2" -xdev ! $_mine $_unsaved -print -quit -o -type d $_mine ! -perm -700 -exec chmod u+rwx {} ';' 2>/dev/null)
		[ -z "$_found" ] || { deny; return 1; }
	fi
	alter rm -rf --one-file-system "./$2"
}

# remove_except FOLDER NAME... empties a folder of all but some entries.
remove_except() {
	reach "$1" || return 0
	_folder=$1
	shift
	for _entry in * .[!.]* ..?*; do
		[ -e "./$_entry" ] || [ -L "./$_entry" ] || continue
		for _kept; do
			[ "$_entry" != "$_kept" ] || continue 2
		done
		remove "$_folder" "$_entry"
	done
}

# folder FOLDER NAME MODE makes a folder that can be filled, and gets its own mode in the end.
folder() {
	enter "$1" || return
	if is_folder "./$2"; then
		is_mine "./$2" || return 0
		open "$1" "$2"
	else
		[ ! -e "./$2" ] && [ ! -L "./$2" ] || alter rm -f "./$2" || return
		case $3 in
		?7??) [ -e "$_volume/journal" ] || { alter mkdir -m "$3" "./$2"; return; } ;;
		esac
		alter mkdir -m 700 "./$2" || return
	fi
	at_last "$3" "${1%/}/$2"
}

# place FOLDER BATCH NAME... renames staged files and links into a folder. In one that cannot be changed, they must be there already.
place() {
	enter "$1" || return
	_into=$1 _from=$_staging/files/$2
	shift 2
	if [ ! -w . ]; then
		for _name; do
			$_lenient || [ -L "./$_name" ] || cmp -s "$_from/$_name" "./$_name" || deny
		done
		return
	fi
	for _name; do
		! is_folder "./$_name" || remove "$_into" "$_name" || return
	done
	cd "$_from" && alter mv -f -t "$_into" -- "$@"
}

# hard_link FOLDER NAME TARGET-FOLDER TARGET-NAME makes a copy instead if the two cannot be linked, as on different file systems.
hard_link() {
	enter "$3" || return
	[ -f "./$4" ] && [ ! -L "./$4" ] || { $_denied && deny && return; } || fail "the file that a hard link names has gone"
	enter "$1" || return
	[ -L "./$2" ] || [ ! "./$2" -ef "$3/$4" ] || return 0
	! is_folder "./$2" || remove "$1" "$2" || return
	ln -fT "$3/$4" "./$2" 2>/dev/null || alter cp -pT --sparse=always --remove-destination "$3/$4" "./$2"
}

# describe FOLDER NAME MODE TIME is for a file that keeps its content.
describe() {
	enter "$1" || return
	[ -f "./$2" ] && [ ! -L "./$2" ] || fail "a file that was to stay has gone"
	is_mine "./$2" || return 0
	alter touch -c -d "$4" "./$2" && alter chmod "$3" "./$2"
}

# finish FOLDER NAME TIME gives a folder its time.
finish() {
	reach "$1" && is_folder "./$2" && is_mine "./$2" && touch -c -d "$3" "./$2" 2>/dev/null
}
