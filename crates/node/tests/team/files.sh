# As much of an MCP server as one call needs.
while read -r _; do
  echo '{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"Sales rose by 12%"}]}}'
done
