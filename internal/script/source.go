package script

import (
	"embed"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"sync"
)

//go:embed lua
var luaFiles embed.FS

func readLua(name string) string {
	text, err := luaFiles.ReadFile(name)
	if err != nil {
		panic(err) // the files are embedded
	}
	return string(text)
}

// source joins the Lua files into one script. Those at the top of the folder
// share their local names with all that follow. Each file in a subfolder becomes
// a module that use() knows by its base name. They are branches of one function,
// because Redis would make a function of each anew on every run.
var source = sync.OnceValue(func() string {
	var script strings.Builder
	for _, name := range []string{"keys", "state", "limits"} {
		script.WriteString(readLua("lua/" + name + ".lua"))
	}
	script.WriteString("function build(module_name)\n")
	for _, s := range signatures {
		fmt.Fprintf(&script, "if module_name == 'op %s' then\nlocal run = (function()\n%send)()\n", s.name, readLua("lua/ops/"+s.name+".lua"))
		fmt.Fprintf(&script, "return function(read, result, written)\n%slocal reply = run(request)\n%sreturn read, written\nend\nend\n",
			s.request.luaReader("request"), s.reply.luaWriter("reply"))
	}
	modules, _ := fs.Glob(luaFiles, "lua/*/*.lua") // only a bad pattern fails
	for _, file := range modules {
		if path.Dir(file) != "lua/ops" {
			fmt.Fprintf(&script, "if module_name == '%s' then\n%send\n", strings.TrimSuffix(path.Base(file), ".lua"), readLua(file))
		}
	}
	script.WriteString("end\n" + readLua("lua/run.lua"))
	return withConstants(script.String())
})
