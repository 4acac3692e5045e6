-- Applies one Change (see change.py) if all that it expects still holds. Returns 1 if it did, else 0.
local change = cjson.decode(ARGV[1])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local CLAIM_MS = tonumber(ARGV[2])
local CHANNEL_PREFIX = ARGV[3]

local function each(name) return ipairs(change[name] or {}) end

local function leave_topics(id)
  for _, topic in ipairs(cjson.decode(redis.call('HGET', 'pom:job:' .. id, 'topics') or '[]')) do
    redis.call('SREM', 'pom:topic:' .. topic, id)
  end
  redis.call('HDEL', 'pom:job:' .. id, 'topics')
end

local function await_claim(id)
  redis.call('HSET', 'pom:job:' .. id, 'state', 'queued')
  redis.call('ZADD', 'pom:jobs', now + CLAIM_MS, id)
end

local function publish(id)
  local job = redis.call('HMGET', 'pom:job:' .. id, 'queue', 'message')
  if not job[1] then return redis.call('ZREM', 'pom:jobs', id) end
  leave_topics(id)
  await_claim(id)
  redis.call('LPUSH', job[1], job[2])
end

for _, expect in each('expects') do
  local found = redis.call(unpack(expect, 2))
  if tostring(found or '') ~= expect[1] then return 0 end
end

for _, write in each('writes') do
  if write[1] == 'PUBLISH' then write[2] = CHANNEL_PREFIX .. write[2] end
  redis.call(unpack(write))
end

for _, event in each('events') do
  local seq = redis.call('HINCRBY', event[1], 'seq', 1)
  local line = string.sub(event[2], 1, -2) .. ',"seq":' .. seq .. '}'
  redis.call('XADD', event[1] .. ':events', 'MAXLEN', '~', 100000, seq .. '-0', 'line', line)
  redis.call('PUBLISH', CHANNEL_PREFIX .. event[1] .. ':events', line)
end

for _, job in each('jobs') do
  local key = 'pom:job:' .. job.id
  if job.action == 'drop' then
    leave_topics(job.id)
    redis.call('DEL', key)
    redis.call('ZREM', 'pom:jobs', job.id)
  elseif job.action == 'republish' then
    publish(job.id)
  elseif job.action == 'park' then
    leave_topics(job.id)
    redis.call('HSET', key, 'message', job.message, 'queue', job.queue, 'state', 'parked')
    redis.call('HSET', key, 'topics', cjson.encode(job.topics))
    redis.call('ZADD', 'pom:jobs', job.due, job.id)
    for _, topic in ipairs(job.topics) do redis.call('SADD', 'pom:topic:' .. topic, job.id) end
  elseif job.action == 'move' or redis.call('EXISTS', key, 'celery-task-meta-' .. job.id) == 0 then
    redis.call('HSET', key, 'message', job.message, 'queue', job.queue)
    if job.action == 'record' then await_claim(job.id) else publish(job.id) end
  end
end

for _, topic in each('wakes') do
  for _, id in ipairs(redis.call('SMEMBERS', 'pom:topic:' .. topic)) do publish(id) end
end

return 1
