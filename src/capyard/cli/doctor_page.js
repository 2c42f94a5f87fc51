const [filter, ailing, nothing] = ["filter", "ailing", "nothing"].map((id) => document.getElementById(id));
const clusters = [...document.querySelectorAll("nav a")].map((link) => {
  const section = document.querySelector(link.hash);
  link.addEventListener("click", () => (section.open = true));
  return { link, section, text: section.textContent.toLowerCase() };
});

function narrow() {
  const wanted = filter.value.trim().toLowerCase();
  for (const { link, section, text } of clusters) {
    link.hidden = section.hidden = !text.includes(wanted) || (ailing.checked && section.classList.contains("sound"));
  }
  const shown = clusters.filter(({ section }) => !section.hidden);
  if (shown.length === 1) shown[0].section.open = true;
  nothing.hidden = shown.length > 0;
}

filter.addEventListener("input", narrow);
ailing.addEventListener("change", narrow);
for (const { link, section } of clusters) section.open ||= link.hash === location.hash;
