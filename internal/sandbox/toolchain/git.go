package toolchain

// Git refuses to commit without a name and an address, so every sandbox gets these as its defaults.
const (
	gitName  = "agent"
	gitEmail = "agent@sandbox.invalid"
)

// GitIdentityScript is a shell script that sets the default identity in a remote sandbox that has none.
// It writes the file that git reads before ~/.gitconfig, so the user's own settings override it.
// It can be repeated, and never fails.
const GitIdentityScript = `
_git=${XDG_CONFIG_HOME:-$HOME/.config}/git
for _setting in 'name=` + gitName + `' 'email=` + gitEmail + `'; do
	git config "user.${_setting%=*}" >/dev/null 2>&1 || grep -qs "${_setting%=*} *=" "$_git/config" ||
		{ mkdir -p "$_git" && printf '\n[user]\n\t%s\n' "$_setting" >>"$_git/config"; } || true
done
`

// configureGit sets the default identity in a local sandbox.
func (s Settings) configureGit(sandbox Sandbox) {
	config := "[user]\n\tname = " + gitName + "\n\temail = " + gitEmail + "\n"
	if sandbox.Image {
		config += "[include]\n\tpath = /etc/gitconfig\n"
	} else {
		// Gemini CLI tells git to ignore the system's file, so the home gets a copy, which ranks below ~/.gitconfig.
		// A sandbox with an image gets none, since it would override the image's own identity.
		s.HomeFiles[".config/git/config"] = config
	}
	// The variable serves a git that is installed anywhere, and the link serves one that is started without variables.
	s.Env["GIT_CONFIG_SYSTEM"] = s.add("gitconfig", config)
	s.Links["/etc/gitconfig"] = "gitconfig"
}
