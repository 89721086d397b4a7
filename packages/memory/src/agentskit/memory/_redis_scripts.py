"""The Lua scripts behind the Redis stores.

KEYS[1] holds the format version, and ARGV[1] is the namespace of one kind of log. A head is a
hash, its batches are a list, and the index is a sorted set in lexicographic order. Versions stay
strings, since Lua's numbers would round them. A reply is one JSON string, which the client parses
much faster than nested arrays.
"""

from ._backend import FORMAT, POSITION_LENGTH, STAMP_LENGTH, WAKE_PREFIX, Write
from ._migration import MIGRATION_PAGE_SIZE
from ._servers import TRAIL_LENGTH
from ._session_index import USER_MESSAGE_MARKER

MIGRATING = f"{FORMAT} (migrating)"
"""The format version during a migration. Format-1 processes refuse it."""

_PRELUDE = f"""
local format = redis.call('GET', KEYS[1]) or '{FORMAT}'
local namespace = ARGV[1]
local index = namespace .. 'index'
local function get_names(key) return namespace .. 'head:' .. key, namespace .. 'batches:' .. key end
local function reindex(key, old_entries, new_entries)
    if old_entries == new_entries then return end
    for entry in (old_entries or ''):gmatch('%S+') do redis.call('ZREM', index, entry .. key) end
    for entry in new_entries:gmatch('%S+') do redis.call('ZADD', index, 0, entry .. key) end
end
"""


def _build_script(body: str) -> str:
    """A script that returns the format version and, if that is current, the result of `body`."""
    return f"""{_PRELUDE}
if format ~= '{FORMAT}' then return cjson.encode({{format, false}}) end
local function main() {body} end
return cjson.encode({{format, main()}})
"""


# A key of the wrong type fails only its own log's read.
READ_LOGS = _build_script(f"""
local function read_log(key, start, known_version)
    local hash, list = get_names(key)
    local head = redis.call('HMGET', hash, 'version', 'size', 'updated', 'label', 'title',
        'input_time')
    if head[1] == known_version then return false end
    if start == cjson.null then return {{head, redis.call('EXISTS', list), {{}}}} end
    local batches = redis.call('LRANGE', list, start, -1)
    if start > 0 and batches[1] then batches[1] = batches[1]:sub(1, {STAMP_LENGTH}) end
    return {{head, redis.call('LLEN', list), batches}}
end
local tails = {{}}
for i, read in ipairs(cjson.decode(ARGV[2])) do
    local succeeded, tail = pcall(read_log, unpack(read))
    if succeeded then tails[i] = tail else tails[i] = {{{{}}, 0, {{}}}} end
end
return tails
""")

SCAN_INDEX = _build_script("""
local pages = {}
for i, bounds in ipairs(cjson.decode(ARGV[2])) do
    pages[i] = redis.call('ZRANGEBYLEX', index, '(' .. bounds[1], '(' .. bounds[2],
        'LIMIT', 0, ARGV[3])
end
return pages
""")

# Redis does not undo a script that fails, and refuses one for lack of memory only at its first
# write. So the batch goes first: it is also the one write that a key of the wrong type can fail.
# Each write's result is its log's trail, or an error message.
WRITE_LOGS = _build_script(f"""
local function write_log(key, expected, version, truncate, batch, size, updated, label, title,
        entries)
    local hash, list = get_names(key)
    local old = redis.call('HMGET', hash, 'version', 'size', 'trail', 'title', 'entries')
    local trail = cjson.decode(old[3] or '[]')
    if (old[1] or '0') ~= expected then return trail end
    if truncate == 'True' then
        redis.call('UNLINK', list)
    else
        size = size + (old[2] or 0)
        if old[4] and old[4] ~= '' then title = old[4] end
    end
    if batch ~= '' then redis.call('RPUSH', list, batch) end
    table.insert(trail, 1, version)
    trail[{TRAIL_LENGTH + 1}] = nil
    redis.call('HSET', hash, 'version', version, 'size', size, 'updated', updated, 'label', label,
        'title', title, 'input_time', '', 'entries', entries, 'trail', cjson.encode(trail))
    reindex(key, old[5], entries)
    if expected == '0' then redis.call('SETNX', KEYS[1], format) end
    return {{version}}
end
local results = {{}}
for i = 2, #ARGV, {len(Write._fields)} do
    local succeeded, result = pcall(write_log, unpack(ARGV, i, i + {len(Write._fields) - 1}))
    results[#results + 1] = succeeded and result or result.err or result
end
return results
""")

APPEND_INPUT = _build_script(f"""
local key, _, version_step, batch, time, position = unpack(ARGV, 2)
local hash, list = get_names(key)
local old = redis.call('HMGET', hash, 'label', 'input_time', 'entries')
if not old[1] or old[1] == '' then return false end
-- The batch is already there if the reply to an earlier attempt was lost.
if redis.call('LPOS', list, batch, 'RANK', -1) then return true end
redis.call('RPUSH', list, batch)
redis.call('HINCRBY', hash, 'version', version_step)
redis.call('HINCRBY', hash, 'size', 1)
if tonumber(old[2]) and tonumber(old[2]) < tonumber(time) then time = old[2] end
local entries = (old[3] or ''):gsub('%f[%S]{WAKE_PREFIX}%S+', function(entry)
    if position < entry:sub(-{POSITION_LENGTH}) then
        return entry:sub(1, -{POSITION_LENGTH + 1}) .. position
    end
end)
redis.call('HSET', hash, 'input_time', time, 'entries', entries)
reindex(key, old[3], entries)
return true
""")

# UNLINK goes first, so that a server without free memory still deletes.
ERASE_LOGS = _build_script("""
for _, entry in ipairs(cjson.decode(ARGV[3])) do
    if not redis.call('ZSCORE', index, entry) then return cjson.null end
end
local count = 0
for _, key in ipairs(cjson.decode(ARGV[2])) do
    local hash, list = get_names(key)
    local old = redis.pcall('HMGET', hash, 'version', 'label', 'entries', 'trail')
    if redis.call('UNLINK', list) == 1 or old.err or (old[2] or '') ~= '' then
        count = count + 1
        reindex(key, old[3], '')
        redis.call('UNLINK', hash)
        redis.call('HSET', hash, 'version', (old[1] or ''):match('^[1-9]%d*$') or 0, 'size', 0,
            'updated', 0, 'trail', (old[4] or ''):match('^%[[%d",]*%]$') or '[]')
        redis.call('HINCRBY', hash, 'version', ARGV[4])
    end
end
return count
""")

# Format 1 lists every log in the set `all`, which serves as the queue of heads to migrate. This
# stores the entries and titles of the previous page, and returns the next page.
MIGRATE = f"""{_PRELUDE}
if format ~= '1' and format ~= '{MIGRATING}' then return '[]' end
redis.call('SET', KEYS[1], '{MIGRATING}')
for _, migrated in ipairs(cjson.decode(ARGV[2])) do
    local key, entries, title = unpack(migrated)
    local hash = get_names(key)
    if redis.call('SREM', namespace .. 'all', key) == 1 then
        local old_sets = redis.pcall('HGET', hash, 'indexes')
        if type(old_sets) == 'string' then
            for name in old_sets:gmatch('"([%w:]+)"') do
                redis.call('SREM', namespace .. name, key)
            end
            redis.call('HDEL', hash, 'indexes')
            if title == cjson.null then title = '' end
            redis.call('HSET', hash, 'entries', entries, 'title', title)
            reindex(key, '', entries)
        end
    end
end
local function find_user_batch(list)
    for i = 0, redis.call('LLEN', list) - 1 do
        local batch = redis.call('LINDEX', list, i)
        if batch:find('{USER_MESSAGE_MARKER}', 1, true) then return batch end
    end
end
local heads = {{}}
for i, key in ipairs(redis.call('SRANDMEMBER', namespace .. 'all', {MIGRATION_PAGE_SIZE})) do
    local hash, list = get_names(key)
    local head = redis.pcall('HMGET', hash, 'label', 'updated')
    local succeeded, batch = false, nil
    if namespace:find(':session:$') then succeeded, batch = pcall(find_user_batch, list) end
    heads[i] = {{key, head[1] or false, head[2] or false, succeeded and batch or false}}
end
return cjson.encode(heads)
"""

FINISH_MIGRATION = f"""
if redis.call('GET', KEYS[1]) == '{MIGRATING}' then redis.call('SET', KEYS[1], '{FORMAT}') end
return 'true'
"""
