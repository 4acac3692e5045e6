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

# Nobody is here to pick a colour theme. This answers no question of trust.
[ -e "$HOME/.claude.json" ] || echo '{"hasCompletedOnboarding": true}' > "$HOME/.claude.json"
# Git lets no agent commit without a name. GIT_AUTHOR_NAME and its like come before this one.
[ -e "$HOME/.gitconfig" ] || printf '[user]\nname = Pomelo\nemail = pomelo@localhost\n' > "$HOME/.gitconfig"
exec "$@"
