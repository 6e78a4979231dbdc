-- Argo CD's health check for a Dormouse resource, which it passes as `obj`.
local status = obj.status or {}
if status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "The operator has not seen this version yet" }
end

local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  if condition.status == "True" then
    conditions[condition.type] = condition.message or ""
  end
end

if conditions.Ready then
  -- Show the Degraded message, but do not fail the sync. A classic queue is permanently Degraded.
  return { status = "Healthy", message = conditions.Degraded or conditions.Ready }
elseif conditions.Reconciling then
  return { status = "Progressing", message = conditions.Reconciling }
end
return { status = "Degraded", message = conditions.Stalled or conditions.Drifted }
