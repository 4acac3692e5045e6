#!/bin/sh
# Turns the mounted secrets into Pomelo's and Claude Code's variables, then runs the command.
set -eu
secrets=${SECRETS:-/run/secrets}
for name in redis_password pom_token; do
    grep -qs . "$secrets/$name" || { echo "the secret $secrets/$name is missing, empty or unreadable" >&2; exit 1; }
done

password=$(python -c 'import sys, urllib.parse as p; print(p.quote(input(), safe=""))' < "$secrets/redis_password")
POM_REDIS_URL="redis://:$password@${REDIS_ADDRESS:-redis:6379}/0"
POM_TOKEN=$(cat "$secrets/pom_token")
export POM_REDIS_URL POM_TOKEN
if [ -s "$secrets/claude_token" ]; then
    CLAUDE_CODE_OAUTH_TOKEN=$(cat "$secrets/claude_token")
    export CLAUDE_CODE_OAUTH_TOKEN
fi

# Replicas share one volume, which outlives their containers. Each takes the first folder there that no other holds,
# and so goes on as the node that had it, with its worktrees and conversations. A home that has state of its own stays.
if [ -n "${NODE_FOLDERS:-}" ] && { [ -L "$HOME/state" ] || [ ! -e "$HOME/state" ]; }; then
    number=1
    while :; do
        folder=$NODE_FOLDERS/$number
        mkdir -p "$folder/state" "$folder/claude"
        exec 9> "$folder/lock"  # the command inherits it, and holds it until it ends
        status=0
        flock --nonblock --conflict-exit-code 75 9 || status=$?
        [ "$status" = 75 ] || break
        number=$((number + 1))
    done
    [ "$status" = 0 ] || { echo "cannot lock $folder/lock" >&2; exit 1; }
    ln -sfn "$folder/state" "$HOME/state"
    [ -d "$HOME/.claude" ] && [ ! -L "$HOME/.claude" ] || ln -sfn "$folder/claude" "$HOME/.claude"
fi

# Nobody is here to pick a colour theme. This answers no question of trust.
[ -e "$HOME/.claude.json" ] || echo '{"hasCompletedOnboarding": true}' > "$HOME/.claude.json"
# Git lets no agent commit without a name. GIT_AUTHOR_NAME and its like come before this one.
[ -e "$HOME/.gitconfig" ] || printf '[user]\nname = Pomelo\nemail = pomelo@localhost\n' > "$HOME/.gitconfig"
exec "$@"
