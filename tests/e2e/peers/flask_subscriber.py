"""Usage: flask_subscriber.py TOPIC_URL DIRECTORY

Discovers the topic's hub with Flask-WebSub, subscribes, and prints each event. After the body
`renew` it renews, and after `leave` it unsubscribes.
"""

import sys
import threading

import flask_websub.subscriber as websub
from flask import Flask
from werkzeug.serving import make_server

# It would send a secret only over HTTPS, and its check of our signatures is under test.
websub.is_secure = lambda url: True

database = f"{sys.argv[2]}/subscriber.db"
subscriber = websub.Subscriber(
    websub.SQLite3SubscriberStorage(database),
    websub.SQLite3TempSubscriberStorage(database),
    REQUEST_TIMEOUT=60,
)
app = Flask(__name__)
app.register_blueprint(subscriber.build_blueprint(url_prefix="/callbacks"))


def on_content(topic, callback_id, body):
    print("content", body.decode(), flush=True)
    if action := {b"renew": subscriber.renew, b"leave": subscriber.unsubscribe}.get(body):
        action(callback_id)


subscriber.add_listener(on_content)
subscriber.add_success_handler(lambda topic, callback_id, mode: print("verified", mode, flush=True))
server = make_server("127.0.0.1", 0, app, threaded=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
with app.test_request_context(base_url=f"http://127.0.0.1:{server.port}"):
    subscriber.subscribe(**websub.discover(sys.argv[1], timeout=60), secret="a secret")
threading.Event().wait()
