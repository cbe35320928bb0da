// Starts `gencode lsp` for .kdsl files.
const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const command = workspace.getConfiguration("kdsl").get("gencode");
  const options = {
    documentSelector: ["file", "untitled"].map((scheme) => ({ scheme, language: "kdsl" })),
    synchronize: { fileEvents: workspace.createFileSystemWatcher("**/*.kdsl") },
  };
  client = new LanguageClient("kdsl", "gencode", { command, args: ["lsp"] }, options);
  return client.start();
};

exports.deactivate = () => client?.stop();
