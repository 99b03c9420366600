"""Usage: flask_hub.py PORT DIRECTORY

A Flask-WebSub hub at /hub, with a topic at /topic. A POST to the topic distributes its body.
Celery runs the tasks inside the request, so there is no broker to start, and none to wait for.
"""

import base64
import sys

from celery import Celery
from flask import Flask, request
from flask_websub.hub import Hub, SQLite3HubStorage
from werkzeug.serving import make_server

celery = Celery()
celery.conf.task_always_eager = True
hub = Hub(SQLite3HubStorage(f"{sys.argv[2]}/hub.db"), celery)
app = Flask(__name__)
app.register_blueprint(hub.build_blueprint(url_prefix="/hub"))


@app.route("/topic", methods=["GET", "POST"])
def topic():
    headers = {"Link": f'<{request.url_root}hub>; rel="hub", <{request.url}>; rel="self"'}
    if request.method == "POST":
        content = {
            "headers": headers | {"Content-Type": request.content_type},
            "content": base64.b64encode(request.get_data()).decode(),
        }
        hub.send_change_notification.delay(request.url, content)
    return "", headers


server = make_server("127.0.0.1", int(sys.argv[1]), app, threaded=True)
print("listening on", server.port, flush=True)
server.serve_forever()
