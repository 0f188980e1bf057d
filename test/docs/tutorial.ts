// The browser's part in steps 5 and 6 of docs/tutorial.md. TestE2EPagesWorkAsWritten runs it,
// and stops and starts the mesh when it prints a line.
import assert from "node:assert/strict";
import { test } from "node:test";
import { newPage, screenshot, textAt } from "../web/browser.ts";

const { LINK, PROMPT } = process.env;
if (!LINK || !PROMPT) throw new Error("run this with: make test-e2e");

test("the page shows each step once, through a restart of the mesh", async (t) => {
  const page = await newPage(t);
  page.setDefaultTimeout(90_000);
  await page.goto(LINK);
  await page.getByRole("link", { name: "Environments" }).click();
  await page.getByRole("heading", { name: "Environments", exact: true }).waitFor();
  await page.getByRole("link", { name: "helper" }).click();
  await page.getByPlaceholder("Ask the agent").fill(PROMPT);
  await page.keyboard.press("Enter");
  await page.getByRole("button", { name: "Allow once" }).click();
  await page.locator(".text").getByText("step 2").waitFor();
  console.log("The steps are appearing.");

  await page.getByText("not answering").waitFor();
  assert.doesNotMatch(await textAt(page, ".text"), /step 20/, "the turn ended before the mesh was stopped");
  await screenshot(page, "tutorial-stopped");
  console.log("The mesh is not answering.");

  const steps = Array.from({ length: 20 }, (_, i) => `step ${i + 1}\n`).join("");
  const showsAllSteps = async () => {
    await page.locator(".turn .status").getByText("completed").waitFor();
    await page.getByText("The command succeeded.").waitFor();
    assert.equal(await textAt(page, ".text"), `${steps}The command succeeded.\n`);
  };
  await showsAllSteps();
  await screenshot(page, "tutorial-completed");
  await page.reload();
  await showsAllSteps();
});
