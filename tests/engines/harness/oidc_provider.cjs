// A real OpenID Connect provider on loopback. Usage: node oidc_provider.cjs PORT CLIENTS ACCOUNTS, each as JSON.
// ACCOUNTS gives each person's roles. Its sign-in page asks only for a name, and loads nothing from elsewhere.

const { generateKeyPairSync, randomUUID } = require("node:crypto");
const { once } = require("node:events");
const { createServer } = require("node:http");
const { pathToFileURL } = require("node:url");

const RESOURCE = "urn:sandur";
const SIGN_IN_PAGE = `<!doctype html><html lang="en"><title>Provider</title><link rel="icon" href="data:,">
<form><label>Account <input name="account"></label><button>Allow</button></form></html>`;

/**
 * @param {import("oidc-provider").ClientMetadata[]} clients
 * @param {Record<string, string[]>} accounts
 * @returns {import("oidc-provider").Configuration}
 */
function configuration(clients, accounts) {
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  return {
    clients,
    jwks: { keys: [privateKey.export({ format: "jwk" })] },
    cookies: { keys: [randomUUID()] },
    claims: { openid: ["sub"], profile: ["preferred_username"] },
    pkce: { required: () => true },
    ttl: { AccessToken: 600, Grant: 600, IdToken: 600, Interaction: 600, RefreshToken: 600, Session: 600 },
    issueRefreshToken: () => true,
    findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
    extraTokenClaims: (_, token) => ("accountId" in token ? { roles: accounts[token.accountId] } : undefined),
    renderError: (context, details) => {
      context.body = details;
    },
    features: {
      devInteractions: { enabled: false },
      resourceIndicators: {
        defaultResource: () => RESOURCE,
        useGrantedResource: () => true,
        getResourceServerInfo: () => ({ scope: "", audience: "sandur", accessTokenFormat: "jwt" }),
      },
    },
  };
}

/**
 * @param {import("oidc-provider").Provider} provider
 * @param {import("node:http").IncomingMessage} request
 * @param {import("node:http").ServerResponse} response
 */
async function signIn(provider, request, response) {
  const accountId = new URL(request.url ?? "", provider.issuer).searchParams.get("account");
  if (accountId === null) {
    response.writeHead(200, { "content-type": "text/html" }).end(SIGN_IN_PAGE);
    return;
  }
  if (accountId === "") {
    await provider.interactionFinished(request, response, { error: "access_denied", error_description: "No account" });
    return;
  }
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: String(params.client_id) });
  grant.addOIDCScope(String(params.scope));
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

async function main() {
  /** @type {typeof import("oidc-provider")} */
  const { Provider } = await import(pathToFileURL(require.resolve("oidc-provider")).href);
  const [port, clients, accounts] = process.argv.slice(2).map((argument) => JSON.parse(argument));
  const provider = new Provider(`http://127.0.0.1:${port}`, configuration(clients, accounts));
  const protocol = provider.callback();
  const server = createServer((request, response) => {
    return request.url?.startsWith("/interaction/") ? signIn(provider, request, response) : protocol(request, response);
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
  console.log("ready");
}

main();
