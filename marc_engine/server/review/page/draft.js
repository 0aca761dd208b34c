// What has been typed and not yet sent. It may be about a patient, so it lasts only as long as the tab.

export function draftOf(name) {
  const key = `draft ${name}`;
  return {
    load: () => JSON.parse(sessionStorage.getItem(key)),
    save(state) {
      try {
        sessionStorage.setItem(key, JSON.stringify(state));
      } catch {
        sessionStorage.removeItem(key); // It is megabytes long, which the server will refuse.
      }
    },
    clear: () => sessionStorage.removeItem(key),
  };
}
