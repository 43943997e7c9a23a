-- Redis runs Lua 5.1. The script is joined from these files, so each says in a
-- comment which of the shared names it takes. Every file may use the aliases below.
std = 'lua51'
max_line_length = 130
read_globals = {'redis', 'KEYS', 'ARGV', 'call', 'floor', 'min', 'max', 'format', 'match', 'use'}

-- Go writes the values of these constants into the script.
for name in io.open('internal/script/constants.go'):read('*a'):gmatch('"([A-Z_]+)":') do
  read_globals[#read_globals + 1] = name
end

-- The locals of these files are the shared names, which later files use.
for _, name in ipairs({'keys', 'state', 'limits'}) do
  files['internal/script/lua/' .. name .. '.lua'] = {ignore = {'211', '221', '231', '241'}}
end
files['internal/broker/lua/lease.lua'] = {ignore = {'211'}}
