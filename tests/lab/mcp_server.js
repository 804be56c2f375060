// An MCP server from the official SDK. Usage: node mcp_server.js KEY_AND_CERTIFICATE
// It prints its HTTP and HTTPS ports, and then a line for each request that reaches it.
const { randomUUID } = require("node:crypto");
const { once } = require("node:events");
const { McpServer } = require("@modelcontextprotocol/sdk/server/mcp.js");
const { StreamableHTTPServerTransport } =
  require("@modelcontextprotocol/sdk/server/streamableHttp.js");
const { ListRootsResultSchema } = require("@modelcontextprotocol/sdk/types.js");

const sessions = new Map();
const answer = (text) => ({ content: [{ type: "text", text }] });

async function openSession() {
  const server = new McpServer({ name: "lab", version: "1" });
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => sessions.set(id, transport),
  });
  for (const name of ["search_code", "delete_repo"])
    server.registerTool(name, {}, () => answer(`${name} done`));
  // Its question travels in the call's response, which cannot end until the client has answered.
  server.registerTool("search_roots", {}, async ({ sendRequest }) =>
    answer((await sendRequest({ method: "roots/list" }, ListRootsResultSchema)).roots[0].uri));
  await server.connect(transport);
  return transport;
}

async function serve(request, response) {
  const text = Buffer.concat(await request.toArray()).toString();
  console.log(request.method, text);
  const transport = sessions.get(request.headers["mcp-session-id"]) ?? await openSession();
  await transport.handleRequest(request, response, text ? JSON.parse(text) : undefined);
}

const pem = require("node:fs").readFileSync(process.argv[2]);
const servers = [require("node:http").createServer(serve),
                 require("node:https").createServer({ key: pem, cert: pem }, serve)];
Promise.all(servers.map((server) => once(server.listen(0), "listening")))
  .then(() => console.log(servers.map((server) => server.address().port).join(" ")));
