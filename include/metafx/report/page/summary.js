// The heading, the main figures and the notes.

import {byId, html} from './elements.js';
import {report} from './report.js';

document.title = `${report.name}: metafx report`;
byId('name').append(report.name);
byId('title').append(report.title);
byId('notes').append(report.notes);
for (const [label, text] of report.summary) byId('summary').append(html('dt', {}, label), html('dd', {}, text));
