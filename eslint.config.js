import js from "@eslint/js";
import hooks from "eslint-plugin-react-hooks";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";
import ts from "typescript-eslint";

export default defineConfig(
  globalIgnores([".tools", ".agentmesh", "data", "**/dist", "internal/bridge/console/static"]),
  js.configs.recommended,
  ts.configs.strict,
  { languageOptions: { globals: { ...globals.node, ...globals.browser } } },
  { files: ["internal/bridge/console/src/**", "examples/chat/**"], extends: [hooks.configs.flat.recommended] },
);
