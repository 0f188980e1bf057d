const section = document.body.appendChild(document.createElement("section"));
section.innerHTML = `<h2>To do</h2><form><input name="task" aria-label="Task" required><button>Add</button></form>`;

/** @type {Storage | undefined} */
let storage;
try {
  storage = localStorage;
} catch {
  // A private window gives a frame no storage. The list then lasts until a reload.
}

/** @type {{ text: string, done: boolean }[]} */
const tasks = JSON.parse(storage?.getItem("tasks") ?? "[]");
const save = () => storage?.setItem("tasks", JSON.stringify(tasks));

/** @param {(typeof tasks)[number]} task */
function show(task) {
  const box = Object.assign(document.createElement("input"), { type: "checkbox", checked: task.done });
  box.addEventListener("change", () => {
    task.done = box.checked;
    save();
  });
  section.appendChild(document.createElement("label")).append(box, " ", task.text);
}

const form = section.querySelector("form");
form?.addEventListener("submit", (event) => {
  event.preventDefault();
  const task = { text: String(new FormData(form).get("task")), done: false };
  tasks.push(task);
  save();
  show(task);
  form.reset();
});
tasks.forEach(show);
