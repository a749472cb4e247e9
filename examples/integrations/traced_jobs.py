"""One trace from a request through a workflow in another process.

pip install opentelemetry-sdk
python examples/integrations/traced_jobs.py
treadle worker examples/integrations/traced_jobs.py --burst
"""

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

import treadle
from treadle.integrations.opentelemetry import instrument

exporter = ConsoleSpanExporter(formatter=lambda span: f"trace {span.context.trace_id:032x}: {span.name}\n")
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(exporter))
trace.set_tracer_provider(provider)

app = treadle.App()
instrument(app)


@app.task
def charge(order: int) -> str:
    return f"receipt-{order}"


@app.task
def send_receipt(receipt: str) -> None:
    print("Sent", receipt)


if __name__ == "__main__":
    with trace.get_tracer("shop").start_as_current_span("checkout"):
        charge.prepare(7).then(send_receipt).enqueue()
