const section = document.body.appendChild(document.createElement("section"));
section.innerHTML = "<h2>Counter</h2>";

const count = section.appendChild(document.createElement("output"));
count.value = "0";

const button = section.appendChild(document.createElement("button"));
button.textContent = "Add one";
button.addEventListener("click", () => (count.value = String(Number(count.value) + 1)));
