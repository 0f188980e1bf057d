package rest

// GitIdentity is a shell script that gives git a name and an address where the sandbox has none, so that a first commit works.
// It writes the file that git reads before ~/.gitconfig, so the user's own settings override it. It can be repeated, and never fails.
const GitIdentity = `
_git=${XDG_CONFIG_HOME:-$HOME/.config}/git
for _setting in 'name=agent' 'email=agent@sandbox.invalid'; do
	git config "user.${_setting%=*}" >/dev/null 2>&1 || grep -qs "${_setting%=*} *=" "$_git/config" ||
		{ mkdir -p "$_git" && printf '\n[user]\n\t%s\n' "$_setting" >>"$_git/config"; } || true
done
`
