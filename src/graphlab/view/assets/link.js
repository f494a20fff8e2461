// How an output finds its kernel. The output holds no widget, which would be lost when the notebook
// reopens. Instead the kernel makes a widget that is never shown, and this is that widget's script.

/**
 * The output and the widget arrive in either order, and meet here.
 * @param {string} id
 */
export function meetingPlace(id) {
  window.graphlabToggles ??= {};
  window.graphlabToggles[id] ??= { toggles: [], channel: null };
  return window.graphlabToggles[id];
}

/**
 * Messages go by a plain widget's model, as anywidget's does not tell when its kernel has gone.
 * @param {{ model: LinkModel }} context
 */
export async function initialize({ model }) {
  const place = meetingPlace(model.get("output"));
  place.channel = await model.widget_manager.get_model(model.get("channel"));
  for (const { choices } of place.toggles) choices.connect(place.channel);
}
