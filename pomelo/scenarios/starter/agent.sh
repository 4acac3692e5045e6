# Replace this with your agent. The task is in $POME_TASK.
set -e
curl -sS --fail-with-body -o /dev/null \
  -H "Authorization: Bearer $POME_AUTH_TOKEN" -H 'Content-Type: application/json' \
  -d '{"labels": ["bug"]}' "$POME_GITHUB_REST_URL/repos/example/app/issues/1/labels"
echo "Labelled issue #1 as a bug."
