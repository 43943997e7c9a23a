package engine

import (
	"embed"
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

// source joins the Lua files into one script. Each file in a subfolder becomes
// a module that use() knows by its base name. They are branches of one function,
// because Redis would make a function of each anew on every run.
var source = sync.OnceValue(func() string {
	var script strings.Builder
	script.WriteString(readLua("lua/state.lua") + readLua("lua/limits.lua") + "function build(module_name)\n")
	modules, _ := fs.Glob(luaFiles, "lua/*/*.lua") // only a bad pattern fails
	for _, file := range modules {
		script.WriteString("if module_name == '" + strings.TrimSuffix(path.Base(file), ".lua") + "' then\n" + readLua(file) + "end\n")
	}
	script.WriteString("end\n" + readLua("lua/run.lua"))
	return script.String()
})
