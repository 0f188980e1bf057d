# The sandbox's half of an upload. It runs as a process of its own, so it finishes even if its worker dies.
#
# Everything arrives in a staging directory. That is moved into the target folder as a hidden draft, so that
# each file can take its place by a rename. A name is used only after "enter" has found its folder to be inside.

set -e
export LC_ALL=C

refuse() {
	echo "@refused $*"
	exit 0
}

# begin STAGING FOLDER UNLOCK, where UNLOCK says that "finish" will set the folder's mode.
begin() {
	mkdir -p "$2"
	cd -P "$2"
	[ "$3" = false ] || [ -w . ] || chmod u+w .
	_root=$PWD _draft=$PWD/.agentmesh-$1
	trap 'rm -rf "$_draft"' EXIT
	mv -T "${AGENTMESH_PROCESS%/*}/$1" "$_draft"
}

# extract unpacks the small files, whose names in the draft are BATCH/NAME.
extract() {
	tar -xpf "$_draft/small.tar" --no-same-owner --warning=no-timestamp -C "$_draft"
}

require_inside() {
	case $1/ in "$_root"/*) ;; *) refuse escapes ;; esac
}

# enter FOLDER makes the folder if it is missing.
enter() {
	if ! cd -P "$_root/$1" 2>/dev/null; then
		require_inside "$(realpath -m "$_root/$1/entry")"
		mkdir -p "$_root/$1"
		cd -P "$_root/$1"
	fi
	require_inside "$PWD"
}

# folder FOLDER NAME makes a folder that can be filled. It replaces a link, and does not follow it.
folder() {
	enter "$1"
	if [ -L "./$2" ] || [ ! -d "./$2" ]; then
		[ ! -L "./$2" ] && [ ! -e "./$2" ] || rm -f "./$2"
		mkdir -m 700 "./$2"
	elif [ ! -w "./$2" ] || [ ! -x "./$2" ]; then
		chmod u+rwx "./$2"
	fi
}

# place FOLDER BATCH NAME... renames small files and symbolic links into a folder.
place() {
	enter "$1"
	_into=$PWD
	cd "$_draft/$2"
	shift 2
	mv -f -t "$_into" -- "$@"
}

# describe PATH MODE TIME, where the time may be empty.
describe() {
	[ -z "$3" ] || touch -d "$3" "$1"
	chmod "$2" "$1"
}

# put FOLDER NAME STAGED MODE TIME renames a file that was staged by itself.
put() {
	describe "$_draft/$3" "$4" "$5"
	enter "$1"
	mv -fT "$_draft/$3" "./$2"
}

# hard_link FOLDER NAME TARGET-FOLDER TARGET-NAME
hard_link() {
	cd -P "$_root/$3" 2>/dev/null || refuse unlinkable
	require_inside "$PWD"
	[ -L "./$4" ] || [ -f "./$4" ] || refuse unlinkable
	_target=$(stat -c %d:%i "./$4")
	ln -fPT "./$4" "$_draft/link"
	enter "$1"
	[ "$(stat -c %d:%i "./$2" 2>/dev/null)" = "$_target" ] || mv -fT "$_draft/link" "./$2"
}

# end removes the draft. That changes its folder's time, so it comes before "finish".
end() {
	cd "$_root"
	rm -rf "$_draft"
}

# finish FOLDER NAME MODE TIME gives a folder its own mode and time, unless it is the workspace or has been replaced.
finish() {
	enter "$1"
	[ -L "./$2" ] || [ ! -d "./$2" ] || [ "./$2" -ef "$HOME/workspace" ] || describe "./$2" "$3" "$4"
}
