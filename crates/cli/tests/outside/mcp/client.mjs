// Uses each tool of the server that the arguments start, and prints what it saw as JSON.
const [sdk, command, ...args] = process.argv.slice(2);
const answer = () => ({ action: "accept", content: { name: "planner" } });
const [info, capabilities] = [{ name: "planner", version: "1" }, { elicitation: {} }];

async function version1() {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const { StdioClientTransport } = await import("@modelcontextprotocol/sdk/client/stdio.js");
  const { ElicitRequestSchema, LATEST_PROTOCOL_VERSION } = await import("@modelcontextprotocol/sdk/types.js");
  const client = new Client(info, { capabilities });
  client.setRequestHandler(ElicitRequestSchema, answer);
  await client.connect(new StdioClientTransport({ command, args }));
  return [client, LATEST_PROTOCOL_VERSION, (params, options) => client.callTool(params, undefined, options)];
}

async function version2() {
  const { Client } = await import("@modelcontextprotocol/client");
  const { StdioClientTransport } = await import("@modelcontextprotocol/client/stdio");
  const client = new Client(info, { capabilities, versionNegotiation: { mode: "auto" } });
  client.setRequestHandler("elicitation/create", answer);
  await client.connect(new StdioClientTransport({ command, args }));
  return [client, client.getNegotiatedProtocolVersion(), client.callTool.bind(client)];
}

const [client, version, callTool] = await (sdk === "v1" ? version1() : version2());
const call = (name, values = {}, options) => callTool({ name, arguments: values }, options);
const seen = { version, progress: [] };
seen.tools = (await client.listTools()).tools.map((tool) => tool.name);
seen.echo = await call("echo", { text: "é\u2028🚀", number: 0.5 });
seen.fail = await call("fail");
if (seen.tools.includes("echo")) {
  seen.count = await call("count", {}, { onprogress: ({ progress }) => seen.progress.push(progress) });
  seen.greet = await call("greet");
  seen.meet = await Promise.all([...Array(8).keys()].map((place) => call("meet", { place })));
  const abort = new AbortController();
  await call("hang", {}, { signal: abort.signal, onprogress: () => abort.abort() }).catch(() => {});
  seen.was_cancelled = await call("was_cancelled");
  seen.large = (await call("large")).content[0].text.length;
  seen.die = await call("die").catch((error) => [error.code, error.message]);
}
await client.close();
console.log(JSON.stringify(seen));
