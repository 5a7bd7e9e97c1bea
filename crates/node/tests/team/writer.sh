# Answers with the result of one MCP call. $1 is the command, and $2 the home of the tool's server.
set -eu
echo '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"read_file","arguments":{"path":"notes.md"}}}' |
  "$1" mcp --agent writer --server files -- "$1" --home "$2" mcp --server files -- sh "${0%/*}/files.sh"
