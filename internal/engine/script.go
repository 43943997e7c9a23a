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

// source joins the Lua files into one script. Each file in a subfolder becomes
// a module that use() knows by its base name.
var source = sync.OnceValue(func() string {
	read := func(name string) string {
		text, err := luaFiles.ReadFile(name)
		if err != nil {
			panic(err) // the files are embedded
		}
		return string(text)
	}
	var script strings.Builder
	script.WriteString(read("lua/state.lua") + read("lua/limits.lua"))
	modules, _ := fs.Glob(luaFiles, "lua/*/*.lua") // only a bad pattern fails
	for _, file := range modules {
		script.WriteString("function loaders." + strings.TrimSuffix(path.Base(file), ".lua") + "()\n" + read(file) + "end\n")
	}
	script.WriteString(read("lua/run.lua"))
	return script.String()
})
