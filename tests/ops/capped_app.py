"""An app whose trial tenants may make one model call a year, and whose agent uses another as a tool."""

from orchestrations import App, ChatAgent, SequentialOrchestration, TenantLimits
from orchestrations.testing import ScriptedModel

expert = ChatAgent("expert", model=ScriptedModel(default="Yes."))
clerk = ChatAgent("clerk", model=ScriptedModel(default="Fine."), tools=[expert.as_tool()])
limits = {"trial": TenantLimits(tokens=1, period=366 * 86_400)}
app = App("shop", [SequentialOrchestration([clerk], name="support")], tenant_limits=limits.get)
