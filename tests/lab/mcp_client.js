// An MCP client from the official SDK. Usage: node mcp_client.js URL TOOL...
// In one session, it prints the server's tools, and then a line for each call.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StreamableHTTPClientTransport } =
  require("@modelcontextprotocol/sdk/client/streamableHttp.js");
const { ListRootsRequestSchema } = require("@modelcontextprotocol/sdk/types.js");

async function main(url, ...tools) {
  const client = new Client({ name: "lab", version: "1" }, { capabilities: { roots: {} } });
  let markStreamOpened;
  const streamOpened = new Promise((resolve) => { markStreamOpened = resolve; });
  const transport = new StreamableHTTPClientTransport(new URL(url), {
    fetch: (target, options) =>
      fetch(target, options).finally(() => options.method === "GET" && markStreamOpened()),
  });
  client.setRequestHandler(ListRootsRequestSchema, () => ({ roots: [{ uri: "file:///root" }] }));
  await client.connect(transport);
  await streamOpened;
  console.log((await client.listTools()).tools.map((tool) => tool.name).join(" "));
  for (const name of tools)
    console.log(await client.callTool({ name }).then((result) => result.content[0].text,
                                                     (error) => error.message));
  await transport.terminateSession();
  await client.close();
}

main(...process.argv.slice(2));
