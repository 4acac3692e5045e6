#!/usr/bin/env bash
# A coder writes, a reviewer objects, a fixer mends, until the reviewer approves. It needs jq.
# Usage, in your project: orchestrate.sh BRANCH "what to build"
# Give the project a policy first, such as ../policy/agent-policy.py. What it asks about is put to you here.
set -euo pipefail
branch=$1 task=$2

# Runs one turn. Whatever the agent needs approved on the way is decided by the person at this terminal.
turn() {
    local handle=$branch/$1 status=0 retry=false waited request answer
    pom agent send "$handle" -- "$2" > /dev/null
    while waited=$(pom agent wait "$handle" --json) && status=0 || status=$?; [ $status = 3 ]; do
        request=$(jq -r .pending_permission.id <<< "$waited")
        echo "$handle asks for $(jq -c '.pending_permission | [.tool_name, .tool_input]' <<< "$waited"). Allow? [y/N]"
        read -r answer
        if [ "$answer" != y ]; then
            pom agent deny "$handle" "$request" > /dev/null
        elif [ "$(pom agent approve "$handle" "$request" --json | jq -r .via)" = policy ]; then
            retry=true  # the policy's `ask` denied the call, and the approval lets the next try through
        fi
    done
    [ "$(jq -r .stop_reason <<< "$waited")" = end_turn ] || { echo "$handle did not finish" >&2; exit 1; }
    if $retry; then turn "$1" "That was approved. Make the same call again and go on."; fi
}

pom agent start "$branch" --trust
pom agent start "$branch" --trust --fresh --role reviewer --tools Read,Grep,Glob
pom agent start "$branch" --trust --role fixer
trap 'for role in claude reviewer fixer; do pom agent stop "$branch/$role" > /dev/null; done' EXIT

turn claude "$task"
for _ in 1 2 3; do
    turn reviewer "Review the work on this branch. Reply with only the word APPROVED, or list what must change."
    review=$(pom agent read "$branch/reviewer" --json | jq -r '[.turns[0].items[] | select(.kind == "text")][-1].text')
    if [ "$review" = APPROVED ]; then
        turn claude "Commit the work on this branch."
        echo "$branch is approved"
        exit 0
    fi
    turn fixer "A reviewer found these problems. Fix them."$'\n\n'"$review"
done
echo "$branch is not approved after 3 rounds"
exit 1
