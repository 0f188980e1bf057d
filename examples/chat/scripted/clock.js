const section = document.body.appendChild(document.createElement("section"));
section.innerHTML = "<h2>Clock</h2>";

const time = section.appendChild(document.createElement("output"));
time.ariaLive = "off";

const tick = () => (time.value = new Date().toLocaleTimeString());
tick();
setInterval(tick, 1000);
