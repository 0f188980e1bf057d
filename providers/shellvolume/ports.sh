# The part of package shellvolume that lists ports. It only reads /proc.

# list_ports MARKER AT-HOME LIMIT prints the listening sockets, and names the sandbox's own processes that hold them.
list_ports() {
	[ -r /proc/net/tcp ] || refuse lacks /proc/net/tcp
	_sockets=$(grep -hs ':0000 0A ' /proc/net/tcp /proc/net/tcp6 | head -n "$3")
	[ -n "$_sockets" ] || return 0
	echo "@sockets $(echo "$_sockets" | base64 -w 0)"
	_marked=$(
		grep -lszF -e "$1" /proc/[0-9]*/environ
		[ "$2" = false ] || grep -lszFx -e "HOME=$HOME" /proc/[0-9]*/environ
	)
	[ -n "$_marked" ] || return 0
	_above=' ' _pid=$$
	while [ "$_pid" -gt 0 ] && status_of "$_pid"; do
		_above="$_above$_pid " _pid=$_parent
	done
	holders | while read -r _holder _inode; do
		is_own "$_holder" && IFS= read -r _name <"/proc/$_holder/comm" || continue
		printf '@holder %s %s\n' "$_inode" "$_name"
	done 2>/dev/null | head -n "$3"
}

# holders prints "PID INODE" for each process that has one of _sockets open.
holders() {
	_inodes=$(echo "$_sockets" | while read -r _ _ _ _ _ _ _ _ _ _inode _; do echo "socket:[$_inode]"; done)
	QUOTING_STYLE=literal ls -ln /proc/[0-9]*/fd 2>/dev/null | grep -aF -e /fd: -e "$_inodes" | while read -r _line; do
		case $_line in
		/proc/*/fd:) _pid=${_line#/proc/} ;;
		*']') _line=${_line##*\[} && echo "${_pid%%/*} ${_line%\]}" ;;
		esac
	done
}

# is_own PID succeeds if a process or one of its ancestors is marked. Those that this call runs under are the vendor's, and do not count.
is_own() {
	_parent=$1
	while [ "$_parent" -gt 0 ]; do
		case $_above in *" $_parent "*) return 1 ;; esac
		case $_marked in *"/proc/$_parent/environ"*) return 0 ;; esac
		status_of "$_parent" || return
	done
	return 1
}
