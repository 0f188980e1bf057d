package contract

import "testing"

func TestProfileRules(t *testing.T) {
	server := func(members string) string { return `{"mcp":{"s":{` + members + `}}}` }
	arg := func(text string) string {
		return server(`"command":"c","args":[{"kind":"public","value":"` + text + `"}]`)
	}
	variable := func(name string) string {
		return server(`"command":"c","env":{"` + name + `":{"kind":"public","value":"v"}}`)
	}
	for profile, field := range map[string]string{
		server(`"enabled":false`):                              "",
		server(`"enabled":false,"command":"c"`):                "mcp.s",
		server(``):                                             "mcp.s",
		server(`"command":"c","url":"https://example.com"`):    "mcp.s",
		server(`"command":"/usr/bin/npx","cwd":"a/b"`):         "",
		server(`"command":"npx server"`):                       "mcp.s.command",
		server(`"command":"./server"`):                         "mcp.s.command",
		server(`"command":"/bin/bash"`):                        "mcp.s.command",
		server(`"command":"c","cwd":"a/.git"`):                 "mcp.s.cwd",
		server(`"command":"c","cwd":"a//b"`):                   "mcp.s.cwd",
		server(`"url":"https://example.com/?page=2"`):          "",
		server(`"url":"https://example.com/?api%5Fkey=2"`):     "mcp.s.url",
		server(`"url":"https://me@example.com"`):               "mcp.s.url",
		server(`"url":"ftp://example.com"`):                    "mcp.s.url",
		server(`"command":"c","args":[{"kind":"secret-ref"}]`): "mcp.s.args[0]",
		arg("--task-list-name"):                                "",
		arg("@scope/package@1"):                                "",
		arg("sk-0123456789"):                                   "mcp.s.args[0].value",
		arg("--header=Bearer x"):                               "mcp.s.args[0].value",
		arg("postgres://u:p@db"):                               "mcp.s.args[0].value",
		arg(`a\nb`):                                            "mcp.s.args[0].value",
		variable("PATH"):                                       "",
		variable("TOKENIZER"):                                  "",
		variable("my-ApiKey"):                                  "mcp.s.env.my-ApiKey",
		variable("GITHUB_PAT"):                                 "mcp.s.env.GITHUB_PAT",
		`{"resources":{"files":[{"path":"../a","resource":{"kind":"inline","name":"a"}}]}}`: "resources.files[0].path",
	} {
		var got string
		if err := Decode([]byte(profile), new(Profile)); err != nil {
			got = Public(err).Field
		}
		if got != field {
			t.Errorf("%s: the field at fault is %q, want %q", profile, got, field)
		}
	}
}

func TestAuthFilesStayInTheHome(t *testing.T) {
	for file, valid := range map[string]bool{
		`"path":".codex/auth.json","mode":384`: true, `"path":"~/a"`: true,
		`"path":"/etc/passwd"`: false, `"path":"a/../../b"`: false, `"path":"~/"`: false,
		`"path":"~//etc"`: false, `"path":"a\nb"`: false, `"path":"a","mode":2541`: false,
	} {
		if err := Decode([]byte(`{"content":"",`+file+`}`), new(AuthFile)); (err == nil) != valid {
			t.Errorf("%s: got %v, want valid: %v", file, err, valid)
		}
	}
}
